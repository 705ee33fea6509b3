"""Factorized replacements for `nn.Embedding`."""

from collections.abc import Sequence
from math import prod
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pocketbench.errors import PocketError
from pocketrank.decompose.checks import Ranks, checked_ranks
from pocketrank.decompose.svd import truncated_svd
from pocketrank.decompose.tt import tt_matrix, tt_to_matrix
from pocketrank.nn.base import FactorizedLayer, naming
from pocketrank.nn.cores import TTCores


def _table(dense: nn.Embedding) -> Tensor:
    if dense.max_norm is not None:
        raise PocketError("max_norm rewrites rows of the table, which factors cannot; unset it")
    return dense.weight


class LowRankEmbedding(FactorizedLayer):
    """A narrow table, widened by a linear map. The row at `padding_idx` gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        rank: int,
        padding_idx: int | None = None,
        **factory: Any,
    ) -> None:
        super().__init__()
        with naming(f"LowRankEmbedding({num_embeddings}, {embedding_dim})"):
            self.rank = min(*checked_ranks(rank, 1), num_embeddings, embedding_dim)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        self.table = nn.Embedding(num_embeddings, self.rank, padding_idx, **factory)
        self.expand = nn.Linear(self.rank, embedding_dim, bias=False, **factory)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.table.reset_parameters()
        nn.init.kaiming_normal_(self.expand.weight, nonlinearity="linear")

    @classmethod
    def from_dense(
        cls, dense: nn.Embedding, rank: int | None = None, tolerance: float | None = None
    ) -> Self:
        with naming(dense):
            table, expand = truncated_svd(_table(dense), rank, tolerance)
        return cls.from_factors(
            dense,
            [table, expand.T],
            None,
            num_embeddings=dense.num_embeddings,
            embedding_dim=dense.embedding_dim,
            rank=len(expand),
            padding_idx=dense.padding_idx,
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(self.table(input), self.expand.weight)

    def factors(self) -> list[Tensor]:
        return [self.table.weight, self.expand.weight]

    def dense_weight(self) -> Tensor:
        return self.table.weight @ self.expand.weight.T

    def config(self) -> dict[str, Any]:
        names = ("num_embeddings", "embedding_dim", "rank", "padding_idx")
        return {name: getattr(self, name) for name in names}


class TTEmbedding(FactorizedLayer):
    """An embedding whose table is a tensor train; only the rows asked for are computed.

    The token `padding_idx` gives zeros and no gradient.
    """

    def __init__(
        self,
        token_modes: Sequence[int],
        feature_modes: Sequence[int],
        ranks: Ranks,
        num_embeddings: int | None = None,
        embedding_dim: int | None = None,
        padding_idx: int | None = None,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.token_modes, self.feature_modes = tuple(token_modes), tuple(feature_modes)
        self.num_embeddings = num_embeddings or prod(token_modes)
        self.embedding_dim = embedding_dim or prod(feature_modes)
        self.padding_idx = None if padding_idx is None else padding_idx % self.num_embeddings
        with naming(f"TTEmbedding({self.token_modes}, {self.feature_modes})"):
            shape = (self.num_embeddings, self.embedding_dim)
            self.cores = TTCores(shape, token_modes, feature_modes, ranks, **factory)
        self.ranks = self.cores.ranks
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.cores.draw(variance=1.0)

    @classmethod
    def from_dense(
        cls,
        dense: nn.Embedding,
        ranks: Ranks | None = None,
        token_modes: Sequence[int] | None = None,
        feature_modes: Sequence[int] | None = None,
        tolerance: float | None = None,
    ) -> Self:
        with naming(dense):
            cores = tt_matrix(_table(dense), token_modes, feature_modes, ranks, tolerance)
        # Pretrained tables often hold a real vector there, which zeros must not replace.
        padding_is_zero = (
            dense.padding_idx is not None and not dense.weight[dense.padding_idx].any()
        )
        return cls.from_factors(
            dense,
            cores,
            None,
            token_modes=[core.shape[1] for core in cores],
            feature_modes=[core.shape[2] for core in cores],
            ranks=[len(core) for core in cores[1:]],
            num_embeddings=dense.num_embeddings,
            embedding_dim=dense.embedding_dim,
            padding_idx=dense.padding_idx if padding_is_zero else None,
        )

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            # Tracing never builds this table, and lowering turns the lookup into small gathers.
            table = tt_to_matrix(self.factors())
            if len(table) != self.num_embeddings:
                table = table[: self.num_embeddings]
            rows = F.embedding(input, table)
        else:
            rows = self._rows(input.flatten())
            rows = rows.reshape(*input.shape, rows.shape[-1])
        if rows.shape[-1] != self.embedding_dim:
            rows = rows[..., : self.embedding_dim]
        if self.padding_idx is None:
            return rows
        return rows * (input != self.padding_idx).unsqueeze(-1).to(rows.dtype)

    def _rows(self, tokens: Tensor) -> Tensor:
        if ((tokens < 0) | (tokens >= self.num_embeddings)).any():
            raise IndexError(f"a token lies outside 0 to {self.num_embeddings - 1}")
        digits = torch.unravel_index(tokens, self.token_modes)
        rows = self.cores[0][0, digits[0]]
        for core, digit in zip(self.factors()[1:], digits[1:], strict=True):
            rows = torch.einsum("tfr,rtgs->tfgs", rows, core[:, digit]).flatten(1, 2)
        return torch.squeeze(rows, -1)

    def factors(self) -> list[Tensor]:
        return list(self.cores)

    def dense_weight(self) -> Tensor:
        return self.forward(torch.arange(self.num_embeddings, device=self.cores[0].device))

    def config(self) -> dict[str, Any]:
        names = ("token_modes", "feature_modes", "ranks", "num_embeddings", "embedding_dim")
        return {name: getattr(self, name) for name in (*names, "padding_idx")}
