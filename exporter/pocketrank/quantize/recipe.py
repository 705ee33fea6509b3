"""What a vendor's quantizer is asked to do."""

from dataclasses import dataclass, field
from math import isclose
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# Static: activations between stages are int8, with ranges taken from calibration inputs.
# Dynamic: each stage scales its own input as it runs.
Mode = Literal["static", "dynamic"]

# Below 2**-14, fp16 loses digits.
LARGEST_HALF, FAINTEST_HALF, _EXACT_HALF_INTEGERS = 65504.0, 2.0**-12, 2048


def fits_half(weight: Any) -> bool:
    """Nothing overflows, the whole does not vanish, and whole numbers stay what they are."""
    values = np.asarray(weight, dtype=np.float32)
    sizes = np.abs(values)
    peak = sizes.max(initial=0, where=np.isfinite(sizes))
    if peak > LARGEST_HALF or 0 < peak < FAINTEST_HALF:
        return False
    return bool(peak <= _EXACT_HALF_INTEGERS or (values != values.round()).any())


@dataclass(frozen=True)
class Fingerprint:
    """Finds a weight again in a converted file, however it was renamed or transposed."""

    size: int
    norm: float

    @classmethod
    def of(cls, weight: Any) -> "Fingerprint":
        values = np.asarray(weight, dtype=np.float64)
        return cls(values.size, float(np.linalg.norm(values.ravel())))


@dataclass(frozen=True)
class Recipe:
    mode: Mode | Literal["half"]
    samples: list[list[NDArray[Any]]] = field(default_factory=list)
    float_weights: list[Fingerprint] = field(default_factory=list)
    narrow_weights: list[Fingerprint] = field(default_factory=list)

    def keeps_float(self, weight: Any, tolerance: float = 1e-6) -> bool:
        """A weight that the converter has rescaled is known only by its size."""
        if self.mode == "half" and not fits_half(weight):
            return True
        size = np.asarray(weight).size
        if not any(kept.size == size for kept in self.float_weights):
            return False
        norm = Fingerprint.of(weight).norm

        def is_among(known: list[Fingerprint]) -> bool:
            return any(k.size == size and isclose(k.norm, norm, rel_tol=tolerance) for k in known)

        return is_among(self.float_weights) or not is_among(self.narrow_weights)
