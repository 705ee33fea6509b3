"""The wall time and peak memory of one `pocketrank` command, with an empty cache."""

import os
import sys
import time
from contextlib import suppress
from subprocess import DEVNULL
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil


class Footprint(NamedTuple):
    status: int
    seconds: float
    peak_bytes: int


def resident_bytes(process: psutil.Process) -> int:
    """Of the whole tree, since converters and runtimes have processes of their own."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total


def footprint(arguments: list[str], quiet: bool = False) -> Footprint:
    with TemporaryDirectory() as cache:
        began, peak, output = time.monotonic(), 0, DEVNULL if quiet else None
        process = psutil.Popen(
            [sys.executable, "-m", "pocketrank", *arguments],
            env=os.environ | {"POCKETRANK_CACHE": cache},
            stdout=output,
            stderr=output,
        )
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            time.sleep(0.1)
        return Footprint(process.returncode, time.monotonic() - began, peak)
