"""Exports whole models to a scratch folder, and times and runs the files in the real runtime."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from pocketbench.errors import PocketError
from pocketbench.host import host_runner
from pocketbench.jobs import interleaved_job
from pocketbench.protocol import Job, ModelResult, ModelTask, TensorFile
from pocketbench.runners import open_runner
from pocketbench.stats import Rounds
from pocketrank.backends.base import Backend, Precision
from pocketrank.backends.processes import new_log
from pocketrank.bundle.cases import real_cases
from pocketrank.bundle.files import FileOrder, make_file
from pocketrank.capture.program import capture
from pocketrank.compression.memory import return_memory
from pocketrank.data.dataset import Batch
from pocketrank.lowering.interface import Interface
from pocketrank.tune.choose import choose_plans

RACE_ROUNDS = 24


def _checked(results: list[ModelResult]) -> list[ModelResult]:
    for result in results:
        if result.error:
            raise PocketError(f"An exported model does not run: {result.error}")
    return results


def _input_set(sample: Sequence[Tensor], folder: Path, number: int) -> list[TensorFile]:
    return [
        TensorFile.write(part.numpy(), folder, f"input_{number}_{place}.bin")
        for place, part in enumerate(sample)
    ]


def file_outputs(format_name: str, paths: Sequence[Path], chunks: Iterable[Batch]) -> list[Tensor]:
    """Each file's first output for every sample, run one sample at a time on this machine."""
    outputs: list[list[Tensor]] = [[] for _ in paths]
    for chunk in chunks:
        with TemporaryDirectory(prefix="pocketrank-") as name:
            folder, samples = Path(name), zip(*(part.split(1) for part in chunk), strict=True)
            sets = [_input_set(sample, folder, number) for number, sample in enumerate(samples)]
            tasks = [ModelTask(format=format_name, path=str(p), input_sets=sets) for p in paths]
            results = _checked(host_runner().run(Job(models=tasks), folder).models)
            for gathered, result in zip(outputs, results, strict=True):
                arrays = [np.atleast_1d(files[0].read(folder)) for files in result.output_sets]
                gathered.append(torch.from_numpy(np.concatenate(arrays)))
    return [torch.cat(gathered) for gathered in outputs]


@dataclass
class Workbench:
    """`samples` are real inputs, one each, or empty if there are none."""

    backend: Backend
    precision: Precision
    dense: nn.Module
    example: Batch
    samples: list[Batch]
    device: str | None
    folder: Path
    log: Path = field(default_factory=new_log)

    def __post_init__(self) -> None:
        self._dense_files: dict[Precision, Path] = {}
        self._numbers = count()

    def export(self, model: nn.Module, precision: Precision, is_fitted: bool = True) -> Path:
        """No error is too large here: the caller measures it, or wants only time and size."""
        return_memory()
        program = capture(model, self.example)
        chosen = choose_plans(program, self.backend.target, "size", timer=None)
        plans = {layer: choice.plan for layer, choice in chosen.items()}
        samples = self.samples if is_fitted else self.samples[:2]
        cases = real_cases(program, [self.example])
        order = FileOrder(
            self.backend,
            "model",
            program,
            plans,
            cases,
            Interface(),
            precision,
            samples,
            False,
            is_fitted,
        )
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        return folder / make_file(order, folder, self.log).path

    def dense_file(self, precision: Precision) -> Path:
        if precision not in self._dense_files:
            self._dense_files[precision] = self.export(self.dense, precision)
        return self._dense_files[precision]

    def race(self, format_name: str, paths: Sequence[Path]) -> tuple[list[Rounds], str]:
        """Interleaved timings on one thread, and the hardware that they were taken on."""
        with open_runner(self.device) as runner, TemporaryDirectory(prefix="pocketrank-") as name:
            sets = [_input_set(self.example, Path(name), 0)]
            tasks = [ModelTask(format=format_name, path=str(p), input_sets=sets) for p in paths]
            result = runner.run(interleaved_job(tasks, 1, RACE_ROUNDS), Path(name))
            return [model.rounds_us for model in _checked(result.models)], runner.name
