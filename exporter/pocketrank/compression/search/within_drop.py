"""Finds the fastest ranks that stay within an accuracy drop, without labels."""

from collections.abc import Callable, Sequence

from pocketrank.compression.methods.base import Forms, Table
from pocketrank.compression.model_graph import Layers, ModelGraph
from pocketrank.compression.search.allocation import allocate, most_saved
from pocketrank.data.dataset import Batch
from pocketrank.quantize.drop import estimated_drop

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
        choices = allocate(harms, savings, middle * most)
        drop = estimated_drop(graph.first_output(fit_quickly(choices), batches), dense_scores)
        say(f"With {len(choices)} layers factorized, the estimated drop is {drop:.1f} points")
        if drop <= allowed:
            low, best = middle, choices
        else:
            high = middle
    return best
