"""Adjusts the ranks until the whole exported model meets a speed or size goal.

Layers timed alone have the cache to themselves, so their sum is only a guide. Time and size hardly
depend on the weights, so this is settled before anything is fitted.
"""

from collections.abc import Callable

from pocketrank.compression.methods import Forms, Table
from pocketrank.compression.search.allocation import allocate, most_saved, total

_SLACK, _ROUNDS, _MOST_ROUNDS = 1.025, 4, 7


def settle(
    dense_cost: float,
    wanted: float,
    harms: Table,
    savings: Table,
    measure: Callable[[Forms], float],
) -> tuple[Forms, float]:
    """The least harmful forms measured to give the ratio `wanted`, or else the boldest."""
    aim, most = 1 - 1 / (wanted * _SLACK**0.5), most_saved(harms, savings)
    needed, tried = aim * dense_cost, list[tuple[Forms, float]]()
    for number in range(1, _MOST_ROUNDS + 1):
        forms = allocate(harms, savings, needed)
        if all(forms != earlier for earlier, _ in tried):
            tried.append((forms, measure(forms)))
        ratio = next(ratio for earlier, ratio in tried if earlier == forms)
        passed = [entry for entry in tried if entry[1] >= wanted]
        if wanted <= ratio <= wanted * _SLACK or (passed and number >= _ROUNDS):
            break
        if needed >= most and ratio < wanted:
            break
        saved = total(savings, forms)
        needed = saved * min(2.0, aim / max(1 - 1 / ratio, 1e-3))
        if ratio < wanted:
            needed = most if number == _MOST_ROUNDS - 1 else max(needed, 1.005 * saved)
    if passed:
        return min(passed, key=lambda entry: total(harms, entry[0]))
    return max(tried, key=lambda entry: entry[1])
