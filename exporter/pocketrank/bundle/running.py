"""Runs a written file in its real runtime on this machine."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from pocketbench.errors import PocketError
from pocketbench.host import host_runner
from pocketbench.protocol import Array, Job, ModelResult, ModelTask, TensorFile
from pocketbench.scratch import temporary_folder


def write_input_set(inputs: Sequence[Tensor], folder: Path, number: int) -> list[TensorFile]:
    return [
        TensorFile.write(tensor.numpy(), folder, f"input_{number}_{place}.bin")
        for place, tensor in enumerate(inputs)
    ]


def require_ran(results: list[ModelResult]) -> list[ModelResult]:
    for result in results:
        if result.error:
            raise PocketError(f"The written file does not run: {result.error}")
    return results


def run_file(format_name: str, path: Path, inputs: Sequence[Sequence[Tensor]]) -> list[list[Array]]:
    """The file's outputs for each set of inputs."""
    with temporary_folder() as folder:
        sets = [write_input_set(each, folder, number) for number, each in enumerate(inputs)]
        job = Job(models=[ModelTask(format=format_name, path=str(path), input_sets=sets)])
        (result,) = require_ran(host_runner().run(job, folder).models)
        return [[file.read(folder) for file in files] for files in result.output_sets]
