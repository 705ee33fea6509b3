"""Runs `pocketrank compress` with an empty cache, and adds its wall time and peak memory.

Arguments are passed on as they are:

    python benchmarks/compress.py timm:resnet18.a1_in1k --calibration photos --eval labelled \
        --speedup 2 --out build/r18
"""

import os
import sys
import time
from contextlib import suppress
from tempfile import TemporaryDirectory

import psutil


def resident_bytes(process: psutil.Process) -> int:
    """Of the whole tree, since converters and runtimes have processes of their own."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total


def main() -> int:
    with TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "pocketrank", "compress", *sys.argv[1:]]
        began, peak = time.monotonic(), 0
        process = psutil.Popen(command, env=os.environ | {"POCKETRANK_CACHE": cache})
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            time.sleep(0.25)
    minutes, cores = (time.monotonic() - began) / 60, os.cpu_count()
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    print(
        f"{minutes:.1f} min on {cores} of {os.cpu_count()} cores, {peak / 1e9:.1f} GB at the peak"
    )
    return int(process.returncode)


if __name__ == "__main__":
    sys.exit(main())
