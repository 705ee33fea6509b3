"""The timed jobs that a benchmark is made of."""

from collections.abc import Sequence
from math import ceil

from pocketbench.protocol import Job, ModelTask

ROUNDS = 20
SLOT_SECONDS = 0.04
# Idle thread pools spin for a while, and would take cores from the next model's slot.
SPIN_DOWN_SECONDS = 0.03
RUNS_PER_WINDOW = 10


def interleaved_job(tasks: Sequence[ModelTask], threads: int, rounds: int = ROUNDS) -> Job:
    return Job(
        models=list(tasks),
        threads=threads,
        rounds=rounds,
        slot_seconds=SLOT_SECONDS,
        pause_seconds=SPIN_DOWN_SECONDS if threads > 1 else 0.0,
    )


def sustained_job(task: ModelTask, threads: int, seconds: float, latency_us: float) -> Job:
    """One model without rest, in windows of a second, or longer for a slow model."""
    window = max(1.0, min(RUNS_PER_WINDOW * latency_us / 1e6, seconds / 2))
    rounds = max(2, ceil(seconds / window))
    return Job(models=[task], threads=threads, rounds=rounds, slot_seconds=window, fill_slots=True)
