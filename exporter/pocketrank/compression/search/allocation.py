"""Choose one form per layer: the least harm that saves enough. A multiple-choice knapsack."""

import numpy as np

from pocketrank.compression.methods.base import Forms, Table

_LEVELS = 4000


def most_saved(harms: Table, savings: Table) -> float:
    return sum(max([0.0, *(savings[name][c] for c in harms[name])]) for name in harms)


def total(table: Table, choices: Forms) -> float:
    return sum(table[name][choice] for name, choice in choices.items())


def allocate(harms: Table, savings: Table, needed: float) -> Forms:
    """The choices that save `needed`, or as much as can be saved. Dense is always on offer."""
    needed = min(needed, most_saved(harms, savings))
    if needed <= 0:
        return {}
    levels = np.arange(_LEVELS + 1)
    least = np.where(levels == 0, 0.0, np.inf)  # The least harm that saves each level or more.
    history = []
    for name, by_choice in harms.items():
        options = [(None, 0, 0.0)] + [
            (choice, int(savings[name][choice] / needed * _LEVELS), harm + 1e-12)
            for choice, harm in by_choice.items()
            if savings[name][choice] > 0
        ]
        reached = np.stack([least[(levels - saved).clip(0)] + harm for _, saved, harm in options])
        history.append((name, options, reached.argmin(0)))
        least = reached.min(0)
    level = int(np.flatnonzero(np.isfinite(least))[-1])
    choices = {}
    for name, options, best in reversed(history):
        choice, saved, _ = options[best[level]]
        level = max(0, level - saved)
        if choice is not None:
            choices[name] = choice
    return dict(reversed(choices.items()))
