"""Turns a `device` argument into somewhere to run jobs."""

from collections.abc import Iterator
from contextlib import contextmanager

from pocketbench.errors import PocketError
from pocketbench.host import host_runner
from pocketbench.protocol import Runner


@contextmanager
def open_runner(device: str | None) -> Iterator[Runner]:
    if device is not None:
        raise PocketError("Running on a phone is not supported; leave out the device.")
    yield host_runner()
