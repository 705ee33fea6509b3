"""The trainable cores of a TT matrix."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import nn

from pocketrank.decompose.checks import Ranks
from pocketrank.decompose.tt import paired_modes, tt_ranks


class TTCores(nn.ParameterList):
    """Cores (r, row mode, column mode, r') for a matrix of `shape`."""

    def __init__(
        self,
        shape: Sequence[int],
        row_modes: Sequence[int],
        column_modes: Sequence[int],
        ranks: Ranks,
        **factory: Any,
    ) -> None:
        pairs = paired_modes(shape, row_modes, column_modes)
        ranks = tt_ranks([prod(pair) for pair in pairs], ranks)
        super().__init__(
            nn.Parameter(torch.empty(before, *pair, after, **factory))
            for before, pair, after in zip(ranks, pairs, ranks[1:], strict=False)
        )
        self.ranks = ranks

    def draw(self, variance: float) -> None:
        """Random cores whose product has entries of this variance."""
        for core in self:
            nn.init.normal_(core, std=(variance / prod(self.ranks)) ** (0.5 / len(self)))
