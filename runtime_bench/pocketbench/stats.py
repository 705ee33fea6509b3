"""Statistics over interleaved rounds."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

Rounds = Sequence[Sequence[float]]

DRIFT_LIMIT = 0.10


class Speedup(BaseModel):
    """With its 95% confidence interval."""

    ratio: float
    low: float
    high: float


def percentile(rounds: Rounds, percent: float) -> float:
    return float(np.percentile(np.concatenate(rounds), percent))


def _log_medians(rounds: Rounds) -> np.ndarray:
    return np.log([np.median(runs) for runs in rounds])


def speedup(model: Rounds, baseline: Rounds) -> Speedup:
    """Rounds are the samples, paired so that drift cancels: runs within one are correlated."""
    from scipy.special import stdtrit

    ratios = _log_medians(baseline) - _log_medians(model)
    margin = stdtrit(len(ratios) - 1, 0.975) * ratios.std(ddof=1) / np.sqrt(len(ratios))
    low, ratio, high = np.exp(ratios.mean() + np.array([-margin, 0, margin])).tolist()
    return Speedup(ratio=ratio, low=low, high=high)


def drift(rounds: Rounds) -> float:
    """How much slower the last third of the rounds ran than the first, as a share."""
    medians = _log_medians(rounds)
    third = max(1, len(medians) // 3)
    return float(np.exp(np.median(medians[-third:]) - np.median(medians[:third])) - 1)


def slowdown(rounds: Rounds) -> float:
    """How much slower the last third ran than the first round, before any heat built up."""
    medians = _log_medians(rounds)
    return float(np.exp(np.median(medians[-max(1, len(medians) // 3) :]) - medians[0]) - 1)
