"""Ordering and indexing, from comparisons and from `topk`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

TopK = Callable[..., Any]


def sort(
    x: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool = False,
    topk: TopK = torch.topk,
) -> Any:
    return tuple(topk(x, x.shape[dim], dim, descending))


def kthvalue(
    x: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, topk: TopK = torch.topk
) -> Any:
    picked = [part.narrow(dim, k - 1, 1) for part in topk(x, k, dim, False)]
    return tuple(picked if keepdim else (part.squeeze(dim) for part in picked))


def median(
    x: Tensor, dim: int | None = None, keepdim: bool = False, *, topk: TopK = torch.topk
) -> Any:
    if dim is None:
        return median(x.reshape(-1), 0, topk=topk)[0]
    return kthvalue(x, (x.shape[dim] + 1) // 2, dim, keepdim, topk=topk)


def argsort(*arguments: Any, **options: Any) -> Any:
    return sort(*arguments, **options)[1]


def bucketize(x: Tensor, edges: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    passed = x.unsqueeze(-1) >= edges if right else x.unsqueeze(-1) > edges
    return passed.float().sum(-1).to(torch.int32 if out_int32 else torch.int64)


def one_hot(x: Tensor, num_classes: int) -> Tensor:
    return (x.unsqueeze(-1) == torch.arange(num_classes)).long()


def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Any:
    if index.shape != src.shape:
        return NotImplemented
    targets = one_hot(index.movedim(dim, -1), x.shape[dim]).to(x.dtype)
    return x + (src.movedim(dim, -1).unsqueeze(-1) * targets).sum(-2).movedim(-1, dim)


def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    targets = one_hot(index, x.shape[dim]).to(x.dtype)
    return x + (source.movedim(dim, -1) @ targets * alpha).movedim(-1, dim)


def repeat(x: Tensor, counts: Sequence[int]) -> Any:
    """For images, whose axes a converter reorders without reordering the counts."""
    if x.ndim != 4 or len(counts) > 4 or not all(isinstance(count, int) for count in counts):
        return NotImplemented
    for dim, count in enumerate(counts, -len(counts)):
        x = torch.cat([x] * count, dim)
    return x


# These take a `topk` of the backend's own.
ORDERINGS: dict[str, Callable[..., Any]] = {
    "sort": sort,
    "argsort": argsort,
    "kthvalue": kthvalue,
    "median": median,
}
SPELLINGS = ORDERINGS | {
    "bucketize": bucketize,
    "repeat": repeat,
    "tile": repeat,
    "one_hot": one_hot,
    "scatter_add": scatter_add,
    "index_add": index_add,
}
