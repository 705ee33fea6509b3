"""The Python worker with one fault added: `python faults.py NAME`."""

import itertools
import os
import random
import sys
import time
from pathlib import Path

import numpy as np

from pocketbench import worker
from pocketbench.protocol import MARKER_FILE, TensorFile


def wrong_numbers():
    write = TensorFile.write
    TensorFile.write = lambda array, *place: write(np.flip(array).copy(), *place)


def drift():
    """A clock on which runs get 50% slower, with seeded noise. Real time plays no part."""
    noise = random.Random(0)
    ticks = (1e-3 * (1 + 0.5 * min(n / 1300, 1)) * noise.gauss(1, 0.03) for n in itertools.count())
    worker.perf_counter = itertools.accumulate(ticks).__next__


def stale_marker():
    run_job = worker.run_job

    def run_under_an_earlier_id(job_file):
        run_job(job_file)
        (job_file.parent / MARKER_FILE).write_text("an earlier job")

    worker.run_job = run_under_an_earlier_id


def exit_halfway():
    worker._time_slot = lambda *_: os._exit(0)


def hang():
    """Stalls in the first timed round of an ONNX model."""
    time_slot = worker._time_slot

    def stall(infer, job):
        if job.models[0].format == "onnx":
            Path("/state/stalled").touch()
            time.sleep(3600)
        return time_slot(infer, job)

    worker._time_slot = stall


globals()[sys.argv.pop()]()
worker.main()
