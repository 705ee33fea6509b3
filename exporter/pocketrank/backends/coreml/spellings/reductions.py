"""Ops that sum or search along an axis."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor

from pocketrank.graph.replace import Spelling

aten = torch.ops.aten


def _on_numbers(function: Callable[..., Any]) -> Spelling:
    def spelling(x: Tensor, *rest: Any, dtype: torch.dtype | None = None) -> Any:
        if dtype is None and x.dtype is not torch.bool:
            return NotImplemented
        return function(x.to(dtype or torch.int64), *rest)

    return spelling


def _truth(reduce: Callable[..., Tensor]) -> Spelling:
    """coremltools reads 0.5 as false in `any`, and 0 as true beside a negative number in `all`."""
    return lambda x, *rest: NotImplemented if x.dtype is torch.bool else reduce(x != 0, *rest)


def _log_softmax(x: Tensor, dim: int, *_: Any, **__: Any) -> Tensor:
    """The log of a softmax is infinite for all that lies 100 below the largest."""
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _product(x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    x, dim = (x.flatten(), 0) if dim is None else (x, dim)
    while (size := x.shape[dim]) > 1:
        first, second, odd = (
            x.narrow(dim, at * (size // 2), n)
            for at, n in enumerate((size // 2, size // 2, size % 2))
        )
        x = torch.cat([first * second, odd], dim) if size % 2 else first * second
    return (x if keepdim else x.squeeze(dim)).to(dtype or x.dtype)


def _flat_index(find: Callable[..., Tensor]) -> Spelling:
    def spelling(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            return NotImplemented
        return find(x.flatten(), 0).reshape([1] * x.dim() if keepdim else [])

    return spelling


def _variance(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    """coremltools mixes up the arguments of its overloads."""
    mean = x.mean(dim, True)
    count = prod(x.shape[axis] for axis in dim or range(x.dim()))
    share = count / (count - (1 if correction is None else correction))
    return (x - mean).square().mean(dim, keepdim) * share


def _deviation(x: Tensor, dim: Any = None, **options: Any) -> Tensor:
    return _variance(x, dim, **options).sqrt()


def _search(
    edges: Tensor, x: Tensor, right: bool = False, side: str | None = None, **_: Any
) -> Tensor:
    edges, x = edges if edges.dim() == 1 else edges[..., None, :], x[..., None]
    return (x >= edges if right or side == "right" else x > edges).sum(-1)


SPELLINGS: dict[Any, Spelling] = {
    **{op: _on_numbers(op) for op in (aten.sum, aten.mean, aten.cumsum)},
    aten.any: _truth(aten.any),
    aten.all: _truth(aten.all),
    aten.argmax: _flat_index(torch.argmax),
    aten.argmin: _flat_index(torch.argmin),
    aten.prod: _product,
    aten.log_softmax: _log_softmax,
    aten._log_softmax: _log_softmax,
    aten.sort.stable: lambda x, stable, dim=-1, descending=False: x.sort(dim, descending),
    aten.var.correction: _variance,
    aten.std.correction: _deviation,
    aten.searchsorted.Tensor: _search,
}
