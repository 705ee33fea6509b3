"""Which weights to store sparsely. The runtimes expand them at load, so it buys size alone."""

from typing import Any

import numpy as np

# An index costs about as much as a value or two, and a header a few hundred bytes.
MAX_DENSITY = 0.3
MIN_ELEMENTS = 256


def is_worth_it(values: Any) -> bool:
    return bool(
        values.size >= MIN_ELEMENTS and np.count_nonzero(values) <= MAX_DENSITY * values.size
    )


def stored_places(values: Any) -> Any:
    """The runtimes refuse a sparse tensor with no entry, so the first is always stored."""
    stored = values != 0
    stored.flat[0] = True
    return stored
