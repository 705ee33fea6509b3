"""One layer's error under each method and rank."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.interpolate import make_interp_spline

from pocketrank.compression.methods.base import CHAINS, LOW_RANK, POLISH, Form, fit
from pocketrank.compression.methods.tt_matrix import TRAIN, train_error
from pocketrank.compression.problem import Problem

_MIDDLE_SHARE, _OUTER_SHARES = 0.35, (0.15, 0.65)
_HOPELESS = 1.4


def _ranks_at(shares: Mapping[Form, float], method: str, share: float) -> Form:
    return min((c for c in shares if c.method == method), key=lambda c: abs(shares[c] - share))


def _curve(known: Mapping[Form, float], wanted: Sequence[Form]) -> dict[Form, float]:
    """Errors between and beyond the fitted ranks: their logarithm is near linear in root rank."""
    fitted = sorted(known)
    if len(fitted) == 1:
        return dict(known)
    errors = np.minimum.accumulate(np.log([known[choice] + 1e-30 for choice in fitted]))
    line = make_interp_spline(np.sqrt([choice.rank for choice in fitted]), errors, k=1)
    return {choice: float(np.exp(line(np.sqrt(choice.rank)))) for choice in wanted}


def low_rank_errors(problem: Problem) -> list[float]:
    """The exact error of each low rank."""
    return [*problem.spectrum[1].double().flip(0).cumsum(0).flip(0).tolist(), 0.0]


def _error(problem: Problem, choice: Form) -> float:
    if choice.method == LOW_RANK:
        tails = low_rank_errors(problem)
        return tails[min(choice.rank, len(tails) - 1)]
    layer = fit(problem, choice, quick=True)
    if choice.method == TRAIN:
        return train_error(problem, layer)
    return problem.error(layer.dense_weight())


def _chain_methods(problem: Problem, shares: Mapping[Form, float]) -> list[str]:
    """Too wide a layer has no covariance to fit a chain under."""
    return [] if problem.moments.is_wide else sorted({c.method for c in shares} & {*CHAINS})


def measured_errors(problem: Problem, shares: Mapping[Form, float]) -> dict[Form, float]:
    """Every rank of a matrix, and a quick fit of each chain of convs at a spread of ranks."""
    choices = [choice for choice in shares if choice.method not in CHAINS] + [
        _ranks_at(shares, method, share)
        for method in _chain_methods(problem, shares)
        for share in (0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
    ]
    return {choice: _error(problem, choice) for choice in dict.fromkeys(choices)}


def layer_errors(problem: Problem, shares: Mapping[Form, float]) -> dict[Form, float]:
    """The expected error of each choice.

    A method that is far behind the best at a middling cost is not tried at other ranks.
    """

    def polished(choice: Form) -> float:
        return _error(problem, choice) * POLISH[choice.method]

    errors = {choice: _error(problem, choice) for choice in shares if choice.method not in CHAINS}
    middles = [_ranks_at(shares, m, _MIDDLE_SHARE) for m in _chain_methods(problem, shares)]
    known = {choice: polished(choice) for choice in middles}
    for middle in middles:
        rivals = [known[c] for c in middles if shares[c] <= 1.2 * shares[middle]]
        if known[middle] <= _HOPELESS * min(rivals):
            outer = {_ranks_at(shares, middle.method, share) for share in _OUTER_SHARES}
            points = {choice: polished(choice) for choice in outer - {middle}}
            same = [choice for choice in shares if choice.method == middle.method]
            errors |= _curve(points | {middle: known[middle]}, same)
    return errors
