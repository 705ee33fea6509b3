"""The one definition of how far a runtime's outputs are from the reference."""

from collections.abc import Sequence
from math import inf

import numpy as np

from pocketbench.protocol import Array


def _tensor_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return inf
    distance = float(np.linalg.norm(actual[finite] - expected[finite]))
    if not np.isfinite(distance):
        return inf
    return distance / (float(np.linalg.norm(expected[finite])) or 1.0)


def relative_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The worst output's L2 error over its L2 norm; infinite for a wrong shape or a stray NaN."""
    if len(actual) != len(expected):
        return inf
    return max(map(_tensor_error, actual, expected), default=0.0)
