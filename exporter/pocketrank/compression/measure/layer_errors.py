"""One layer's error under each method and rank."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.interpolate import make_interp_spline

from pocketrank.compression.methods import Form, all_methods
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
    errors = np.minimum.accumulate(np.log([known[form] + 1e-30 for form in fitted]))
    line = make_interp_spline(np.sqrt([form.rank for form in fitted]), errors, k=1)
    return {form: float(np.exp(line(np.sqrt(form.rank)))) for form in wanted}


def _error(problem: Problem, form: Form) -> float:
    return all_methods()[form.method].error(problem, form.rank)


def _by_effort(
    problem: Problem, shares: Mapping[Form, float]
) -> tuple[list[Form], dict[str, float]]:
    """The forms that are quick to try, and the slow methods with their polish."""
    slow = {name: m.polish for name, m in all_methods().items() if m.polish}
    quick = [form for form in shares if form.method not in slow]
    usable = () if problem.moments.is_wide else {form.method for form in shares}
    return quick, {name: slow[name] for name in sorted(slow) if name in usable}


def measured_errors(problem: Problem, shares: Mapping[Form, float]) -> dict[Form, float]:
    """Every rank of a quick method, and a spread of ranks of a slow one."""
    quick, slow = _by_effort(problem, shares)
    forms = quick + [
        _ranks_at(shares, method, share)
        for method in slow
        for share in (0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
    ]
    return {form: _error(problem, form) for form in dict.fromkeys(forms)}


def layer_errors(problem: Problem, shares: Mapping[Form, float]) -> dict[Form, float]:
    """The expected error of each form.

    A method that is far behind the best at a middling cost is not tried at other ranks.
    """
    quick, slow = _by_effort(problem, shares)

    def polished(form: Form) -> float:
        return _error(problem, form) * slow[form.method]

    errors = {form: _error(problem, form) for form in quick}
    middles = [_ranks_at(shares, m, _MIDDLE_SHARE) for m in slow]
    known = {form: polished(form) for form in middles}
    for middle in middles:
        rivals = [known[c] for c in middles if shares[c] <= 1.2 * shares[middle]]
        if known[middle] <= _HOPELESS * min(rivals):
            outer = {_ranks_at(shares, middle.method, share) for share in _OUTER_SHARES}
            points = {form: polished(form) for form in outer - {middle}}
            same = [form for form in shares if form.method == middle.method]
            errors |= _curve(points | {middle: known[middle]}, same)
    return errors
