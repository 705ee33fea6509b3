"""The one definition of how far a runtime's outputs are from the reference.

Each element of an output has a scale, and elements with the same scale make up one part. The
exporter chooses the scales. The Android and iOS apps apply them in the same way.
"""

from collections.abc import Sequence
from math import inf

import numpy as np

from pocketbench.protocol import Array

# Scales with a meaning of their own.
NOT_JUDGED, DISCRETE = 0.0, -1.0


def _as_one_part(expected: Array) -> Array:
    if expected.dtype.kind != "f":
        return np.full(expected.shape, DISCRETE)
    finite = np.where(np.isfinite(expected), expected, 0).astype(np.float64)
    return np.full(expected.shape, np.linalg.norm(finite) / max(1, finite.size) ** 0.5 or 1.0)


def _part_error(actual: Array, expected: Array, scale: float) -> float:
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    if scale == DISCRETE:
        return float(differs.mean())
    distance = float(np.linalg.norm(actual[differs].astype(np.float64) - expected[differs]))
    return distance / actual.size**0.5 / scale if np.isfinite(distance) else inf


def _tensor_error(actual: Array, expected: Array, scales: Array) -> float:
    if actual.shape != expected.shape:
        return inf
    parts = ((float(scale), scales == scale) for scale in np.unique(scales) if scale != NOT_JUDGED)
    return max((_part_error(actual[at], expected[at], scale) for scale, at in parts), default=0.0)


def relative_error(
    actual: Sequence[Array], expected: Sequence[Array], scales: Sequence[Array] = ()
) -> float:
    """The worst part's root-mean-square error over its scale, or its share of unequal values.

    It is infinite for a wrong shape or a stray NaN. Without `scales`, each output is one part.
    """
    if len(actual) != len(expected):
        return inf
    return max(
        map(_tensor_error, actual, expected, scales or map(_as_one_part, expected)), default=0.0
    )
