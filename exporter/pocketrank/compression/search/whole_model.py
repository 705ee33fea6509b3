"""Adjusts the ranks until the whole exported model meets a speed or size goal.

Layers timed alone have the cache to themselves, so their sum is only a guide. Time and size hardly
depend on the weights, so this is settled before anything is fitted.
"""

from collections.abc import Callable
from statistics import median

import torch

from pocketrank.compression.goal import Goal, GoalOutOfReach
from pocketrank.compression.measure.prices import weight_count
from pocketrank.compression.measure.trial_files import TrialFiles
from pocketrank.compression.methods import Forms, Table
from pocketrank.compression.model_graph import Layers, ModelGraph
from pocketrank.compression.search.allocation import allocate, most_saved, total

# Timings vary from run to run, so a speed-up must clear its goal by a little.
_SPEED_MARGIN, _SIZE_MARGIN, _SLACK = 1.015, 1.002, 1.025
_ROUNDS, _MOST_ROUNDS = 4, 7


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


def settled_forms(
    goal: Goal,
    overshoot: float,
    graph: ModelGraph,
    bench: TrialFiles,
    harms: Table,
    savings: Table,
    ratio_of: Callable[[Layers], float],
) -> Forms:
    def measure(forms: Forms) -> float:
        torch.default_generator.manual_seed(0)
        layers = {name: form.blank(graph.dense[name]) for name, form in forms.items()}
        for layer in layers.values():
            if (bias := getattr(layer, "bias", None)) is not None:
                bias.normal_(std=0.1)  # Converters drop a bias of zeros.
        return ratio_of(layers)

    if goal.speedup:
        (rounds,) = bench.race(
            bench.target.backend.name, [bench.dense_file(bench.target.scheme)]
        ).rounds
        dense_cost, margin = min(map(median, rounds)), _SPEED_MARGIN
    else:
        dense_cost, margin = weight_count(graph.holder), _SIZE_MARGIN
    forms, ratio = settle(dense_cost, goal.ratio * margin * overshoot, harms, savings, measure)
    if ratio < goal.ratio:
        other = " int8 alone may give more: --precision int8." * (
            bench.target.scheme.weight_bits > 8
        )
        raise GoalOutOfReach(
            f"{goal} is out of reach in {bench.target.backend.format.title}. With every layer at "
            f"its lowest rank, where little accuracy is left, the model gives {ratio:.2f}x. "
            f"Ask for less, or let --max-drop find what is safe.{other}",
            ratio,
        )
    return forms
