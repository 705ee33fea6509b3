"""The forms that a layer can take, and how each is built and fitted."""

from typing import Any, NamedTuple

from torch import nn

from pocketrank.compression.methods.tt_matrix import (
    TRAIN,
    blank_train,
    fit_train,
    has_train_structure,
)
from pocketrank.compression.problem import Problem, fit_chain, fit_low_rank
from pocketrank.compression.sites import Dense
from pocketrank.nn import (
    CPConv2d,
    FactorizedLayer,
    LowRankConv2d,
    LowRankEmbedding,
    LowRankLinear,
    SplitConv2d,
    TTConv2d,
    TuckerConv2d,
)
from pocketrank.nn.conv import FactorizedConv2d, geometry

LOW_RANK = "low-rank"
CHAINS: dict[str, type[FactorizedConv2d]] = {
    "cp": CPConv2d,
    "split": SplitConv2d,
    "tucker": TuckerConv2d,
    "tt": TTConv2d,
}
# The share of a quick fit's error that a full fit leaves, as seen on ResNet layers.
POLISH = {"cp": 0.65, "split": 0.85, "tucker": 0.9, "tt": 0.85}


class Form(NamedTuple):
    method: str
    rank: int

    def __str__(self) -> str:
        return f"{self.method} {self.rank}"


# A layer that is not listed stays dense.
Forms = dict[str, Form]
# A number per layer and choice: what it costs, saves or harms.
Table = dict[str, dict[Form, float]]


def methods_for(dense: Dense) -> list[str]:
    if not isinstance(dense, nn.Conv2d):
        return [LOW_RANK, TRAIN] if has_train_structure(dense) else [LOW_RANK]
    if dense.kernel_size == (1, 1):
        return [LOW_RANK]
    return [LOW_RANK, *CHAINS] if min(dense.kernel_size) > 1 else [LOW_RANK, "cp", "tucker"]


def blank(dense: Dense, choice: Form, **factory: Any) -> FactorizedLayer:
    """The chosen form with random weights."""
    if choice.method == TRAIN and not isinstance(dense, nn.Conv2d):
        return blank_train(dense, choice.rank, **factory)
    if isinstance(dense, nn.Embedding):
        sizes = (dense.num_embeddings, dense.embedding_dim)
        return LowRankEmbedding(*sizes, choice.rank, dense.padding_idx, **factory)
    if isinstance(dense, nn.Linear):
        return LowRankLinear(dense.in_features, dense.out_features, choice.rank, **factory)
    kind = CHAINS.get(choice.method, LowRankConv2d)
    return kind(rank=choice.rank, **geometry(dense), **factory)


def fit(problem: Problem, choice: Form, quick: bool = False) -> FactorizedLayer:
    if choice.method == LOW_RANK:
        return fit_low_rank(problem, choice.rank)
    if choice.method == TRAIN:
        return fit_train(problem, choice.rank, quick)
    # Small layers converge for next to nothing.
    steps = int(min(200, max(30, 3e7 / problem.weight.numel())))
    effort = (8, 0) if quick else (max(20, steps // 2), steps)
    return fit_chain(problem, CHAINS[choice.method], choice.rank, *effort)
