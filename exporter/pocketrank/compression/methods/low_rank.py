"""Two layers with few channels between them."""

from typing import Any

from torch import nn

from pocketrank.compression.methods.base import Method
from pocketrank.compression.problem import Problem
from pocketrank.compression.sites import Dense
from pocketrank.nn import LowRankConv2d, LowRankEmbedding, LowRankLinear
from pocketrank.nn.conv import geometry


def _kind_and_sizes(dense: Dense) -> tuple[Any, dict[str, Any]]:
    if isinstance(dense, nn.Conv2d):
        return LowRankConv2d, geometry(dense)
    if isinstance(dense, nn.Linear):
        return LowRankLinear, {"in_features": dense.in_features, "out_features": dense.out_features}
    names = ("num_embeddings", "embedding_dim", "padding_idx")
    return LowRankEmbedding, {name: getattr(dense, name) for name in names}


class LowRank(Method):
    name = "low-rank"

    def suits(self, dense: Dense) -> bool:
        return True

    def blank(self, dense: Dense, rank: int, **factory: Any) -> nn.Module:
        kind, sizes = _kind_and_sizes(dense)
        return kind(rank=rank, **sizes, **factory)

    def fit(self, problem: Problem, rank: int, quick: bool) -> nn.Module:
        """The exact optimum: project the output on its leading directions."""
        dense, basis = problem.dense, problem.spectrum[0][:, :rank]
        reduce, expand = basis.T @ problem.weighed, problem.unweighed(basis)
        kind, sizes = _kind_and_sizes(dense)
        if isinstance(dense, nn.Embedding):
            return kind.from_factors(dense, [reduce.T, expand], None, rank=len(reduce), **sizes)
        bias = problem.centre - expand @ (reduce @ problem.moments.mean)
        return kind.from_factors(dense, [reduce, expand], bias, rank=len(reduce), **sizes)

    def error(self, problem: Problem, rank: int) -> float:
        return problem.tails[min(rank, len(problem.tails) - 1)]


METHODS = [LowRank()]
