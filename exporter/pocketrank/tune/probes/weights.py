"""Stand-in weights for probes."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from pocketrank.plan.ops import Shape


def random_weight(shape: Shape) -> NDArray[np.float32]:
    """Values that keep activations near 1, so that denormals never distort a timing."""
    values = np.random.default_rng(0).random(shape, dtype=np.float32) - 0.5
    return values * np.float32((12 / prod(shape[1:])) ** 0.5)
