"""Choose one form per layer: the least harm that saves enough. A multiple-form knapsack."""

import numpy as np

from pocketrank.compression.methods import Forms, Table

_LEVELS = 4000


def most_saved(harms: Table, savings: Table) -> float:
    return sum(max([0.0, *(savings[name][c] for c in harms[name])]) for name in harms)


def total(table: Table, forms: Forms) -> float:
    return sum(table[name][form] for name, form in forms.items())


def allocate(harms: Table, savings: Table, needed: float) -> Forms:
    """The forms that save `needed`, or as much as can be saved. Dense is always on offer."""
    needed = min(needed, most_saved(harms, savings))
    if needed <= 0:
        return {}
    levels = np.arange(_LEVELS + 1)
    least = np.where(levels == 0, 0.0, np.inf)  # The least harm that saves each level or more.
    history = []
    for name, by_form in harms.items():
        options = [(None, 0, 0.0)] + [
            (form, int(savings[name][form] / needed * _LEVELS), harm + 1e-12)
            for form, harm in by_form.items()
            if savings[name][form] > 0
        ]
        reached = np.stack([least[(levels - saved).clip(0)] + harm for _, saved, harm in options])
        history.append((name, options, reached.argmin(0)))
        least = reached.min(0)
    level = int(np.flatnonzero(np.isfinite(least))[-1])
    forms = {}
    for name, options, best in reversed(history):
        form, saved, _ = options[best[level]]
        level = max(0, level - saved)
        if form is not None:
            forms[name] = form
    return dict(reversed(forms.items()))
