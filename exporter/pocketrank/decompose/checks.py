"""What every decomposition asks of its arguments."""

from collections.abc import Sequence
from operator import index

import torch
from torch import Tensor

from pocketbench.errors import PocketError

Ranks = int | Sequence[int]


def checked_ranks(ranks: Ranks, count: int) -> tuple[int, ...]:
    """`count` positive ranks, from one number or from one number each."""
    listed = tuple(map(index, ranks if isinstance(ranks, Sequence) else [ranks] * count))
    if len(listed) != count:
        raise PocketError(f"expected one rank or {count} of them, got {len(listed)}: {listed}")
    if any(rank < 1 for rank in listed):
        raise PocketError(f"a rank must be at least 1, got {ranks}")
    return listed


def checked_tensor(tensor: Tensor) -> Tensor:
    """The tensor without its autograd history, in a type that LAPACK takes."""
    if not torch.isfinite(tensor).all():
        raise PocketError("the weights hold NaN or infinity; reload or retrain them")
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))
