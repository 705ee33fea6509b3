"""Ends a child process with its parent, also in the middle of a task."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread


def requests(receive: Callable[[], bytes]) -> Iterator[bytes]:
    """What the parent sends. The process exits as soon as the parent's end of the pipe closes."""
    queue: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while request := receive():
                queue.put(request)
        os._exit(0)

    Thread(target=listen, daemon=True).start()
    while True:
        yield queue.get()
