"""Exports whole models to a scratch folder, and times and runs the files in the real runtime."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pocketbench.formats import format_of
from pocketbench.host import host_runner
from pocketbench.jobs import interleaved_job
from pocketbench.protocol import Array, ModelTask, Result
from pocketbench.runners import open_runner
from pocketbench.scratch import temporary_folder
from pocketbench.stats import Rounds
from pocketrank.backends.base import Target
from pocketrank.backends.processes import new_log, stop_processes
from pocketrank.bundle.drafts import FileOrder
from pocketrank.bundle.files import make_file
from pocketrank.bundle.running import require_ran, run_file, write_input_set
from pocketrank.capture.program import capture
from pocketrank.data.dataset import Batch
from pocketrank.lowering.interface import Interface
from pocketrank.memory import LARGE_MODEL_BYTES, return_memory
from pocketrank.quantize.schemes import Scheme
from pocketrank.tune.choose import choose_plans
from pocketrank.verify.cases import make_cases

RACE_ROUNDS = 24


def file_outputs(paths: Sequence[Path], chunks: Iterable[Batch]) -> list[Tensor]:
    """Each file's first output for every sample, run one sample at a time on this machine."""
    outputs: list[list[Array]] = [[] for _ in paths]
    for chunk in chunks:
        samples = list(zip(*(part.split(1) for part in chunk), strict=True))
        for gathered, path in zip(outputs, paths, strict=True):
            results = run_file(format_of(path).name, path, samples)
            gathered += [np.atleast_1d(each[0]) for each in results]
    return [torch.from_numpy(np.concatenate(gathered)) for gathered in outputs]


@dataclass(frozen=True)
class Timing:
    result: Result
    hardware: str

    @property
    def rounds(self) -> list[Rounds]:
        return [model.rounds_us for model in self.result.models]


@dataclass
class TrialFiles:
    """`samples` are real inputs, one each, or empty if there are none."""

    target: Target
    dense: nn.Module
    example: Batch
    samples: list[Batch]
    device: str | None
    folder: Path
    task: str | None = None
    log: Path = field(default_factory=new_log)

    def __post_init__(self) -> None:
        self._dense_files: dict[Scheme, Path] = {}
        self._numbers = count()

    def export(self, model: nn.Module, scheme: Scheme, is_fitted: bool = True) -> Path:
        """A fitted model is repaired as `export` would. Other files serve for time and size."""
        return_memory()
        program = capture(model, self.example, shares_weights=True)
        chosen = choose_plans(program, self.target.backend.costs, "size", timer=None)
        plans = {layer: form.plan for layer, form in chosen.items()}
        samples = self.samples if is_fitted else self.samples[:2]
        is_repaired_on_cases = is_fitted and not (scheme.is_exact or scheme.needs_samples)
        cases = make_cases(program, samples, thorough=is_repaired_on_cases)
        target = replace(self.target, scheme=scheme)
        order = FileOrder(target, "model", program, plans, cases, Interface(), samples)
        order = replace(order, must_match=False, is_fitted=is_fitted, task=self.task)
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        return folder / make_file(order, folder, self.log).path

    def make_room(self) -> None:
        """Idle converters and runtimes hold gigabytes. A small model is not worth a restart."""
        if sum(weight.nbytes for weight in self.dense.parameters()) > LARGE_MODEL_BYTES:
            stop_processes()
            host_runner().stop_workers()
            return_memory()

    def dense_file(self, scheme: Scheme) -> Path:
        if scheme not in self._dense_files:
            self._dense_files[scheme] = self.export(self.dense, scheme)
        return self._dense_files[scheme]

    def race(self, paths: Sequence[Path]) -> Timing:
        """Interleaved timings on one thread."""
        with open_runner(self.device) as runner, temporary_folder() as folder:
            sets = [write_input_set(self.example, folder, 0)]
            name = format_of(paths[0]).name
            tasks = [ModelTask(format=name, path=str(path), input_sets=sets) for path in paths]
            result = runner.run(interleaved_job(tasks, 1, RACE_ROUNDS), folder)
            require_ran(result.models)
            return Timing(result, runner.name)
