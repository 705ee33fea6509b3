"""The processes that vendors' converters run in.

There, their logs go to a file, their crashes cost one format, and formats convert side by side.
A process stays warm for later exports, since loading a converter takes longer than most
conversions. They are plain subprocesses: multiprocessing would run the user's script again.
"""

import atexit
import errno
import gc
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from time import strftime
from typing import Any, TypeVar

from pocketbench.cache import OWN_PREFIX, cache_folder
from pocketbench.errors import PocketError
from pocketbench.orphans import requests
from pocketrank.backends.base import Backend

Outcome = TypeVar("Outcome")

LOGS_KEPT = 20
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONUNBUFFERED": "1",
}


def new_log() -> Path:
    folder = cache_folder("logs")
    for stale in sorted(folder.glob(f"{OWN_PREFIX}*.log"))[:-LOGS_KEPT]:
        with suppress(OSError):
            stale.unlink()
    return folder / f"{OWN_PREFIX}{strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"


def _root_cause(error: BaseException) -> str:
    """Its first line, whole. The rest, and all of a line that dumps a graph, is in the log."""
    while error.__cause__:
        error = error.__cause__
    line = (str(error).strip().splitlines() or [""])[0]
    return line if 0 < len(line) <= 400 else f"The converter failed with {type(error).__name__}."


def full_disk_behind(error: BaseException | None) -> OSError | None:
    """Libraries bury it under errors of their own. It ends an export, and not just one format."""
    while error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return OSError(error.errno, error.strerror)
        error = error.__cause__ or error.__context__
    return None


def serve(connection: Connection) -> None:
    """The child's loop. It ends when the parent does, since the pipe then closes."""
    gc.set_threshold(100_000, 20, 100)  # Converters make millions of objects, and few cycles.
    for request in requests(connection.recv_bytes):
        log, backend, task, arguments = pickle.loads(request)
        try:
            with log.open("ab") as stream:
                os.dup2(stream.fileno(), 1)
                os.dup2(stream.fileno(), 2)
            backend.load()
            connection.send((task(*arguments), None))
        except Exception as error:
            with suppress(OSError):
                traceback.print_exc()
            # Vendors' exceptions may not survive pickling, and run to hundreds of lines.
            connection.send((None, full_disk_behind(error) or _root_cause(error)))


class Crash(PocketError):
    """A converter's process died."""


class _Lane:
    """One process, and the queue of its tasks."""

    def __init__(self) -> None:
        self.queue = ThreadPoolExecutor(1)
        self.process: subprocess.Popen[bytes] | None = None

    def _start(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=os.environ | ENVIRONMENT,
                process_group=0,  # Ctrl-C reaches the parent alone, which then stops the child.
            )

    def call(self, log: Path, *request: Any) -> Any:
        if self.process is None or self.process.poll() is not None:
            self._start()
        try:
            self.connection.send((log, *request))
            outcome, problem = self.connection.recv()
        except (EOFError, OSError):
            self.kill()
            raise Crash("The converter crashed or ran out of memory.") from None
        if isinstance(problem, OSError):
            raise problem
        if problem:
            raise PocketError(f"{problem} (full log: {log})")
        return outcome

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


_lanes: dict[int, _Lane] = {}
_lane_of: dict[str, int] = {}


def lane_of(backend: Backend) -> int:
    return _lane_of.setdefault(backend.name, len(_lane_of) % (os.cpu_count() or 1))


def _submit(log: Path, backend: Backend, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
    lane = _lanes.setdefault(lane_of(backend), _Lane())
    return lane.queue.submit(lane.call, log, backend, task, arguments)


def warm_up(backends: Iterable[Backend], log: Path) -> list[Future[Any]]:
    return [_submit(log, backend, int) for backend in backends]


def in_process(log: Path, backend: Backend, task: Callable[..., Outcome], *inputs: Any) -> Outcome:
    outcome: Outcome = _submit(log, backend, task, *inputs).result()
    return outcome


@atexit.register
def stop_processes(but: Backend | None = None) -> None:
    for number in set(_lanes) - {but and lane_of(but)}:
        lane = _lanes.pop(number)
        lane.queue.shutdown(wait=False, cancel_futures=True)
        lane.kill()


def _forget_parents_processes() -> None:
    """A forked child has none of the lanes' threads, and must not keep their pipes open."""
    for lane in _lanes.values():
        if lane.process:
            lane.connection.close()
            lane.process.poll()  # Not our child, so it counts as ended, and is never signalled.
    _lanes.clear()


os.register_at_fork(after_in_child=_forget_parents_processes)

if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
