"""Tucker-2: a Tucker decomposition over the first two axes."""

import torch
from torch import Tensor

from pocketrank.decompose.checks import Ranks, checked_ranks, checked_tensor
from pocketrank.decompose.svd import leading_directions


def _basis(tensor: Tensor, axis: int, rank: int) -> Tensor:
    unfolded = tensor.movedim(axis, 0).flatten(1).double()
    return leading_directions(unfolded @ unfolded.T)[1][:, :rank].to(tensor.dtype)


def tucker2(tensor: Tensor, ranks: Ranks, sweeps: int = 5) -> tuple[Tensor, Tensor, Tensor]:
    """The core (r0, r1, ...) and orthonormal factors (size0, r0) and (size1, r1), by HOOI."""
    tensor = checked_tensor(tensor)
    first_rank, second_rank = checked_ranks(ranks, 2)
    first, second = _basis(tensor, 0, first_rank), _basis(tensor, 1, second_rank)
    for _ in range(sweeps):
        first = _basis(torch.einsum("ab...,bs->as...", tensor, second), 0, first_rank)
        second = _basis(torch.einsum("ab...,ar->rb...", tensor, first), 1, second_rank)
    core = torch.einsum("rb...,bs->rs...", torch.einsum("ab...,ar->rb...", tensor, first), second)
    return core, first, second
