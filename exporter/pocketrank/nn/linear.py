"""Factorized replacements for `nn.Linear`."""

from collections.abc import Sequence
from math import prod
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pocketrank.decompose.checks import Ranks, checked_ranks
from pocketrank.decompose.svd import truncated_svd
from pocketrank.decompose.tt import tt_matrix, tt_to_matrix
from pocketrank.nn.base import FactorizedLayer, naming
from pocketrank.nn.cores import TTCores


class LowRankLinear(FactorizedLayer):
    """Two linear maps in a row, through `rank` features."""

    def __init__(
        self, in_features: int, out_features: int, rank: int, bias: bool = True, **factory: Any
    ) -> None:
        super().__init__()
        with naming(f"LowRankLinear({in_features}, {out_features})"):
            self.rank = min(*checked_ranks(rank, 1), in_features, out_features)
        self.in_features, self.out_features = in_features, out_features
        self.reduce = nn.Linear(in_features, self.rank, bias=False, **factory)
        self.expand = nn.Linear(self.rank, out_features, bias=bias, **factory)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for stage in (self.reduce, self.expand):
            nn.init.kaiming_normal_(stage.weight, nonlinearity="linear")
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    @classmethod
    def from_dense(
        cls, dense: nn.Linear, rank: int | None = None, tolerance: float | None = None
    ) -> Self:
        with naming(dense):
            expand, reduce = truncated_svd(dense.weight, rank, tolerance)
        return cls.from_factors(
            dense,
            [reduce, expand],
            dense.bias,
            in_features=dense.in_features,
            out_features=dense.out_features,
            rank=len(reduce),
        )

    @property
    def bias(self) -> Tensor | None:
        return self.expand.bias

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(F.linear(input, self.reduce.weight), self.expand.weight, self.bias)

    def factors(self) -> list[Tensor]:
        return [self.reduce.weight, self.expand.weight]

    def dense_weight(self) -> Tensor:
        return self.expand.weight @ self.reduce.weight

    def config(self) -> dict[str, Any]:
        names = ("in_features", "out_features", "rank")
        return {name: getattr(self, name) for name in names} | {"bias": self.bias is not None}


def _sweep_work(cores: Sequence[Tensor]) -> int:
    """Multiply-adds per row. The two directions can differ tenfold."""
    return sum(
        core.numel()
        * prod(earlier.shape[1] for earlier in cores[:place])
        * prod(later.shape[2] for later in cores[place + 1 :])
        for place, core in enumerate(cores)
    )


def _from_left(state: Tensor, cores: Sequence[Tensor]) -> Tensor:
    left = state.shape[-1]
    for core in cores:
        rank, _, in_mode, _ = core.shape
        left //= in_mode
        state = torch.einsum("bril,rois->bosl", state.reshape(-1, rank, in_mode, left), core)
    return state


def _from_right(state: Tensor, cores: Sequence[Tensor]) -> Tensor:
    done = 1
    for core in reversed(cores):
        _, out_mode, in_mode, rank = core.shape
        state = torch.einsum("bisd,rois->brod", state.reshape(-1, in_mode, rank, done), core)
        done *= out_mode
    return state


class TTLinear(FactorizedLayer):
    """A linear map on flat features whose weight is a tensor train.

    `in_features` and `out_features` may be smaller than the products of the modes, for sizes that
    do not factor well. Ranks that the modes cannot hold are clipped: see `ranks`.
    """

    def __init__(
        self,
        in_modes: Sequence[int],
        out_modes: Sequence[int],
        ranks: Ranks,
        bias: bool = True,
        in_features: int | None = None,
        out_features: int | None = None,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.in_modes, self.out_modes = tuple(in_modes), tuple(out_modes)
        self.in_features = in_features or prod(in_modes)
        self.out_features = out_features or prod(out_modes)
        with naming(f"TTLinear({self.in_modes}, {self.out_modes})"):
            shape = (self.out_features, self.in_features)
            self.cores = TTCores(shape, out_modes, in_modes, ranks, **factory)
        self.ranks = self.cores.ranks
        self.bias = nn.Parameter(torch.empty(self.out_features, **factory)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.cores.draw(variance=1 / self.in_features)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    @classmethod
    def from_dense(
        cls,
        dense: nn.Linear,
        ranks: Ranks | None = None,
        in_modes: Sequence[int] | None = None,
        out_modes: Sequence[int] | None = None,
        tolerance: float | None = None,
    ) -> Self:
        with naming(dense):
            cores = tt_matrix(dense.weight, out_modes, in_modes, ranks, tolerance)
        return cls.from_factors(
            dense,
            cores,
            dense.bias,
            in_modes=[core.shape[2] for core in cores],
            out_modes=[core.shape[1] for core in cores],
            ranks=[len(core) for core in cores[1:]],
            in_features=dense.in_features,
            out_features=dense.out_features,
        )

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-1] != self.in_features:
            raise ValueError(f"expected {self.in_features} features, got {tuple(input.shape)}")
        padding, cores = prod(self.in_modes) - self.in_features, list(self.cores)
        state = F.pad(input, (0, padding)) if padding else input
        sweep = _from_left if _sweep_work(cores) <= _sweep_work(cores[::-1]) else _from_right
        output = sweep(state, cores).reshape(*input.shape[:-1], prod(self.out_modes))
        if output.shape[-1] != self.out_features:
            output = output[..., : self.out_features]
        return output if self.bias is None else output + self.bias

    def factors(self) -> list[Tensor]:
        return list(self.cores)

    def dense_weight(self) -> Tensor:
        return tt_to_matrix(self.factors())[: self.out_features, : self.in_features]

    def config(self) -> dict[str, Any]:
        names = ("in_modes", "out_modes", "ranks", "in_features", "out_features")
        return {name: getattr(self, name) for name in names} | {"bias": self.bias is not None}
