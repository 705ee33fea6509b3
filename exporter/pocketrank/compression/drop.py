"""Finds the fastest ranks that stay within an accuracy drop, without labels."""

from collections.abc import Callable, Sequence

from pocketrank.compression.allocation import allocate, most_saved
from pocketrank.compression.methods import Choices, Table
from pocketrank.compression.network import Layers, Network
from pocketrank.data.dataset import Batch
from pocketrank.quantize.drop import estimated_drop

_ROUNDS = 5


def search_within_drop(
    allowed: float,
    network: Network,
    batches: Sequence[Batch],
    harms: Table,
    savings: Table,
    fit_quickly: Callable[[Choices], Layers],
    say: Callable[[str], object],
) -> Choices:
    """Bisects the time saved. Quick fits stand in for the final one, which is closer."""
    dense_scores, most = network.first_output({}, batches), most_saved(harms, savings)
    low, high, best = 0.0, 1.0, Choices()
    for _ in range(_ROUNDS):
        middle = (low + high) / 2
        choices = allocate(harms, savings, middle * most)
        drop = estimated_drop(network.first_output(fit_quickly(choices), batches), dense_scores)
        say(f"With {len(choices)} layers factorized, the estimated drop is {drop:.1f} points")
        if drop <= allowed:
            low, best = middle, choices
        else:
            high = middle
    return best
