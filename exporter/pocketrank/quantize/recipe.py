"""What a vendor's quantizer is asked to do."""

from dataclasses import dataclass, field
from math import isclose
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# Static: activations are int8 throughout, with ranges taken from calibration inputs.
# Dynamic: each layer scales its own input as it runs.
Mode = Literal["static", "dynamic"]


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
    mode: Mode
    samples: list[list[NDArray[Any]]] = field(default_factory=list)
    float_weights: list[Fingerprint] = field(default_factory=list)

    def keeps_float(self, weight: Any, tolerance: float = 1e-6) -> bool:
        return any(
            kept.size == np.asarray(weight).size
            and isclose(kept.norm, Fingerprint.of(weight).norm, rel_tol=tolerance)
            for kept in self.float_weights
        )
