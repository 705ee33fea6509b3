"""Times sequences of operations in a real runtime, and remembers the results."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from statistics import median

from pocketbench.cache import cache_folder, writing_to_cache
from pocketbench.jobs import SPIN_DOWN_SECONDS
from pocketbench.protocol import Job, ModelTask, Result, Runner
from pocketbench.results import EMULATOR_WARNING
from pocketbench.scratch import replacing, temporary_folder
from pocketrank.backends.base import Backend
from pocketrank.backends.processes import in_process
from pocketrank.plan.ops import Op
from pocketrank.quantize.recipe import Mode

Ops = Sequence[Op]

ROUNDS = 6
SLOT_SECONDS = 0.001


def write_probes(
    backend: Backend, candidates: Sequence[Ops], paths: list[Path], int8: Mode | None
) -> None:
    for ops, path in zip(candidates, paths, strict=True):
        path.write_bytes(backend.probe(ops, int8))


@dataclass(frozen=True)
class Timer:
    backend: Backend
    runner: Runner
    log: Path
    int8: Mode | None = None

    def microseconds(
        self, candidates: Sequence[Ops], rounds: int = ROUNDS, threads: int = 1
    ) -> list[float | None]:
        """None stands for a candidate that the runtime refuses.

        Only timings taken side by side compare well, so the cache holds whole sets.
        """
        identity = (
            self.backend.name,
            self.backend.versions(),
            self.runner.name,
            self.int8,
            threads,
            rounds,
            list(candidates),
        )
        entry = cache_folder("timings") / hashlib.sha256(repr(identity).encode()).hexdigest()
        with suppress(OSError, ValueError, TypeError):
            stored = json.loads(entry.read_bytes())
            if len(stored) == len(candidates) and all(0 < time < inf for time in stored):
                return list(stored)
        result = self._measure(candidates, rounds, threads)
        # Other work on the machine only ever slows a round, so the best one is the truest.
        times = [
            None if model.error else min(map(median, model.rounds_us)) for model in result.models
        ]
        # A busy computer or a hot phone would mislead every later export.
        warnings = {*result.warnings, *(result.conditions.warnings if result.conditions else ())}
        if None not in times and warnings <= {EMULATOR_WARNING}:
            with writing_to_cache(), replacing(entry) as draft:
                draft.write_text(json.dumps(times))
        return times

    def _measure(self, candidates: Sequence[Ops], rounds: int, threads: int) -> Result:
        name, suffix = self.backend.name, self.backend.format.suffix
        with temporary_folder() as folder:
            paths = [folder / f"probe{number}{suffix}" for number in range(len(candidates))]
            in_process(
                self.log, self.backend, write_probes, self.backend, candidates, paths, self.int8
            )
            tasks = [ModelTask(format=name, path=path.name) for path in paths]
            job = Job(models=tasks, rounds=rounds, slot_seconds=SLOT_SECONDS, max_runs_per_slot=50)
            job.threads, job.pause_seconds = threads, SPIN_DOWN_SECONDS * (threads > 1)
            return self.runner.run(job, folder)
