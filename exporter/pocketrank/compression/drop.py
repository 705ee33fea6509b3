"""Finds the fastest ranks that stay within an accuracy drop, without labels."""

from collections.abc import Callable, Sequence

from torch import Tensor

from pocketrank.compression.allocation import allocate, most_saved
from pocketrank.compression.methods import Choices, Table
from pocketrank.compression.network import Layers, Network
from pocketrank.data.dataset import Batch

_ROUNDS = 5
# An unsure model would seem to lose nothing, so this share of changed answers counts in any case.
_LEAST_LOST_SHARE = 0.2


def estimated_drop(scores: Tensor, dense_scores: Tensor) -> float:
    """Points of top-1, plus one standard error.

    A changed answer loses the difference between the chances that the dense model gives its own
    answer and the new one.
    """
    are_chances = bool((dense_scores >= 0).all() and (dense_scores.sum(1) - 1).abs().max() < 0.05)
    chances = dense_scores if are_chances else dense_scores.softmax(1)
    answers = scores.argmax(1)
    lost = chances.amax(1) - chances.gather(1, answers[:, None])[:, 0]
    changed = float((answers != dense_scores.argmax(1)).float().mean())
    likely = float(lost.mean() + lost.std(correction=0) / len(lost) ** 0.5)
    return 100 * max(likely, _LEAST_LOST_SHARE * changed)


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
