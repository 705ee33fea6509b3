"""Checks a written file, in its real runtime, against the original model."""

from collections.abc import Iterable, Sequence
from math import inf
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pocketbench.accuracy import relative_error
from pocketbench.errors import PocketError
from pocketbench.protocol import Array
from pocketrank.bundle.cases import Case
from pocketrank.bundle.running import run_file

TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2, "int8": 0.25}


def _arrays(tensors: Sequence[Tensor]) -> list[Array]:
    return [tensor.numpy() for tensor in tensors]


def _worst(results: Sequence[Sequence[Array]], cases: Sequence[Case]) -> float:
    pairs = zip(results, cases, strict=True)
    return max(relative_error(outputs, _arrays(case.outputs)) for outputs, case in pairs)


def _pooled(results: Sequence[Sequence[Array]], cases: Sequence[Case]) -> float:
    """Rounding to int8 is as coarse for a small output as for a large one, so cases are pooled."""

    def joined(sets: Iterable[Sequence[Array]]) -> list[Array]:
        return [np.concatenate(arrays, axis=None) for arrays in zip(*sets, strict=True)]

    if _worst(results, cases) == inf:
        return inf
    return relative_error(joined(results), joined(_arrays(case.outputs) for case in cases))


def error_in_runtime(
    format_name: str, path: Path, cases: Sequence[Case], pooled: bool = False
) -> float:
    results = run_file(format_name, path, [case.inputs for case in cases])
    return (_pooled if pooled else _worst)(results, cases)


def error_in_pytorch(lowered: nn.Module, cases: Sequence[Case]) -> float:
    with torch.no_grad():
        return _worst([_arrays(lowered(*case.inputs)) for case in cases], cases)


def require_match(error: float, precision: str) -> None:
    if error > TOLERANCES[precision]:
        way_out = "Export in fp32." if precision != "fp32" else "Use another format."
        raise PocketError(
            f"Its outputs differ from the model's (relative error {error:.2g}, limit "
            f"{TOLERANCES[precision]:g}), so the file was discarded. {way_out}"
        )
