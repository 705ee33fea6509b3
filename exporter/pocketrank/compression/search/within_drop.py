"""Finds the fastest ranks that stay within an accuracy drop, without labels."""

from collections.abc import Callable, Sequence

from pocketrank.compression.methods import Forms, Table
from pocketrank.compression.model_graph import Layers, ModelGraph
from pocketrank.compression.search.allocation import allocate, most_saved
from pocketrank.data.dataset import Batch

_ROUNDS = 5


def search_within_drop(
    allowed: float,
    graph: ModelGraph,
    batches: Sequence[Batch],
    harms: Table,
    savings: Table,
    fit_quickly: Callable[[Forms], Layers],
    say: Callable[[str], object],
) -> Forms:
    """Bisects the time saved. Quick fits stand in for the final one, which is closer."""
    dense_scores, most = graph.first_output({}, batches), most_saved(harms, savings)
    low, high, best = 0.0, 1.0, Forms()
    for _ in range(_ROUNDS):
        middle = (low + high) / 2
        forms = allocate(harms, savings, middle * most)
        scores = graph.first_output(fit_quickly(forms), batches)
        drop = graph.tasks[0].drop(scores, dense_scores) or 0.0
        say(f"With {len(forms)} layers factorized, the estimated drop is {drop:.1f} points")
        if drop <= allowed:
            low, best = middle, forms
        else:
            high = middle
    return best
