"""What a compression method provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import nn

from pocketrank.compression.problem import Problem
from pocketrank.compression.sites import Dense


class Method(ABC):
    name: str
    # Kernels work on 8 to 64 channels at once, so ranks in between cost as much as the next one up.
    ranks: Sequence[int] = (
        *(1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 80, 96),
        *(*range(128, 512, 32), *range(512, 1024, 64), *range(1024, 4097, 256)),
    )
    # Forms with less than this share of the dense weights are not worth trying.
    least_share = 1 / 200
    # For a method too slow to try at every rank: the share of a quick fit's error that a full fit
    # leaves. Such a method also needs the covariance of the layer's inputs.
    polish: float | None = None

    @abstractmethod
    def suits(self, dense: Dense) -> bool: ...

    @abstractmethod
    def blank(self, dense: Dense, rank: int, **factory: Any) -> nn.Module:
        """The layer that takes the place of `dense`, with random weights."""

    @abstractmethod
    def fit(self, problem: Problem, rank: int, quick: bool) -> nn.Module: ...

    def error(self, problem: Problem, rank: int) -> float:
        layer: Any = self.fit(problem, rank, quick=True)
        return problem.error(layer.dense_weight())
