"""Times sequences of operations in a real runtime, and remembers the results."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile, TemporaryDirectory

from pocketbench.cache import cache_folder
from pocketbench.jobs import SPIN_DOWN_SECONDS
from pocketbench.protocol import Job, ModelTask, Runner
from pocketrank.backends.base import Backend
from pocketrank.backends.processes import in_process
from pocketrank.plan.ops import Op
from pocketrank.quantize.recipe import Mode
from pocketrank.tune.probes import probe_file

Ops = Sequence[Op]

ROUNDS = 6
SLOT_SECONDS = 0.001


def write_probes(
    format_name: str, candidates: Sequence[Ops], paths: list[Path], int8: Mode | None
) -> None:
    for ops, path in zip(candidates, paths, strict=True):
        path.write_bytes(probe_file(format_name, ops, int8))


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
            list(candidates),
        )
        entry = cache_folder("timings") / hashlib.sha256(repr(identity).encode()).hexdigest()
        with suppress(FileNotFoundError, ValueError):
            return list(json.loads(entry.read_bytes()))
        times = self._measure(candidates, rounds, threads)
        if None not in times:
            with NamedTemporaryFile("w", dir=entry.parent, delete=False) as draft:
                json.dump(times, draft)
            Path(draft.name).replace(entry)
        return times

    def _measure(self, candidates: Sequence[Ops], rounds: int, threads: int) -> list[float | None]:
        name, suffix = self.backend.name, self.backend.format.suffix
        with TemporaryDirectory(prefix="pocketrank-") as folder:
            paths = [Path(folder, f"probe{number}{suffix}") for number in range(len(candidates))]
            in_process(self.log, self.backend, write_probes, name, candidates, paths, self.int8)
            tasks = [ModelTask(format=name, path=path.name) for path in paths]
            job = Job(models=tasks, rounds=rounds, slot_seconds=SLOT_SECONDS, max_runs_per_slot=50)
            job.threads, job.pause_seconds = threads, SPIN_DOWN_SECONDS * (threads > 1)
            result = self.runner.run(job, Path(folder))
        # Other work on the machine only ever slows a round, so the best one is the truest.
        return [
            None if model.error else min(map(median, model.rounds_us)) for model in result.models
        ]
