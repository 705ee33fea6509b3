"""The figures that the benchmark and the verification stand on."""

from math import inf, nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketbench import stats
from pocketbench.accuracy import relative_error


@settings(max_examples=5)
@given(st.floats(0.1, 100))
def test_the_interval_covers_the_true_speedup_as_often_as_it_claims(ratio):
    random, covered = np.random.default_rng(0), 0
    for _ in range(40):
        drift = np.linspace(1, 1.5, 20)[:, None]
        ours, theirs = drift * random.lognormal(0, 0.05, (2, 20, 1)) * np.ones(3)
        found = stats.speedup(ours, theirs * ratio)
        covered += found.low <= ratio <= found.high
        assert found.high / found.low < 1.15
    assert covered >= 35


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3, 4.5], [3, 4], 0.1),
        ([[3, 4]], [3, 4], inf),
        ([nan, 4], [3, 4], inf),
        ([-inf, nan, 4], [-inf, nan, 4], 0),
        ([0, 4], [-inf, 4], inf),
        ([0.5, -0.5], [0, 0], 0.5),
    ],
)
def test_relative_error(actual, expected, error):
    assert relative_error([np.array(actual, float)], [np.array(expected, float)]) == pytest.approx(
        error
    )
