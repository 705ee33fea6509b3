"""Holds a guessed order of classes against the dense model's answers."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest
from torch import Tensor

from pocketbench.errors import PocketError
from pocketrank.data.dataset import Batch, Dataset, shuffled
from pocketrank.data.labels import LABELS_ADVICE

_SAMPLES, _CHUNK = 1000, 32
_LEAST_GAIN, _MOST_CHANCE = 0.05, 0.02

Numbers = NDArray[np.int64]


def _best_order(labels: Numbers, answers: Numbers, wanted: Numbers) -> Numbers:
    """The classes of `wanted` in the order that fits these answers best. Ties keep the guess."""
    classes, places = np.unique(np.concatenate([labels, answers, wanted]), return_inverse=True)
    rows, columns, asked = np.split(places, [len(labels), 2 * len(labels)])
    counts = np.eye(len(classes)) / 2
    np.add.at(counts, (rows, columns), 1)
    order: Numbers = classes[linear_sum_assignment(counts, maximize=True)[1][asked]]
    return order


def _other_orders(labels: Numbers, answers: Numbers, count: int) -> Iterator[Numbers]:
    # A model trained on folders 0 to 11 counts them 0, 1, 10, 11, 2.
    yield np.argsort(sorted(range(count), key=str))[labels]
    # Each half is renumbered by what the other half shows, since any order fits its own samples.
    is_even = np.zeros(len(labels), bool)
    is_even[np.argsort(labels, kind="stable")[::2]] = True
    learnt = labels.copy()
    for half in (is_even, ~is_even):
        learnt[half] = _best_order(labels[~half], answers[~half], labels[half])
    yield learnt


def require_fitting_order(dataset: Dataset, scores: Callable[[Batch], Tensor]) -> None:
    if dataset.labelling is None or not dataset.labelling.is_guessed:
        return
    picked = shuffled(dataset.size)[:_SAMPLES]
    found: list[int] = []
    for start in range(0, len(picked), _CHUNK):
        chunk = scores(dataset.read(picked[start : start + _CHUNK]))
        found += chunk.argmax(1).tolist()
    answers, labels = np.array(found), np.array(dataset.labelling.numbers)[picked]
    ours = answers == labels
    orders = _other_orders(labels, answers, chunk.shape[1])
    theirs = max((answers == order for order in orders), key=np.count_nonzero)
    won, lost = int((theirs & ~ours).sum()), int((ours & ~theirs).sum())
    if won - lost < _LEAST_GAIN * len(picked):
        return
    if binomtest(won, won + lost, alternative="greater").pvalue < _MOST_CHANCE:
        raise PocketError(
            f"The dense model gets {ours.mean():.0%} of the evaluation samples right with "
            f"{dataset.labelling}. In another order it gets {theirs.mean():.0%}. "
            f"Give {LABELS_ADVICE}."
        )
