"""Ops that sum, rank or scan along an axis."""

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


def _ranked(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    parts = (part.narrow(dim, k - 1, 1) for part in x.sort(dim))
    return tuple(part if keepdim else part.squeeze(dim) for part in parts)


def _variance(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    """coremltools mixes up the arguments of its overloads."""
    mean = x.mean(dim, True)
    count = prod(x.shape[axis] for axis in dim or range(x.dim()))
    share = count / (count - (1 if correction is None else correction))
    return (x - mean).square().mean(dim, keepdim) * share


def _deviation(x: Tensor, dim: Any = None, **options: Any) -> Tensor:
    return _variance(x, dim, **options).sqrt()


def _with_mean(spread: Callable[..., Tensor]) -> Spelling:
    def spelling(x: Tensor, dim: Any = None, **options: Any) -> Any:
        return spread(x, dim, **options), x.mean(dim, options.get("keepdim", False))

    return spelling


def _scan(parts: list[Tensor], dim: int, combine: Callable[..., list[Tensor]]) -> list[Tensor]:
    """Running results along an axis, in steps that double: `combine(earlier, later)`."""
    size, gap = parts[0].shape[dim], 1
    while gap < size:
        earlier, later = ([x.narrow(dim, at, size - gap) for x in parts] for at in (0, gap))
        pairs = zip(parts, combine(earlier, later), strict=True)
        parts, gap = [torch.cat([x.narrow(dim, 0, gap), rest], dim) for x, rest in pairs], 2 * gap
    return parts


def _running(step: Callable[[Tensor, Tensor], Tensor]) -> Spelling:
    return lambda x, dim, **_: _scan([x], dim, lambda a, b: [step(a[0], b[0])])[0].clone()


def _log_of_sum(x: Tensor, y: Tensor) -> Tensor:
    return x.maximum(y) + torch.where(x == y, 1.0, (-(x - y).abs()).exp()).log1p()


def _running_best(wins: Callable[[Tensor, Tensor], Tensor]) -> Spelling:
    def better(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        is_later = wins(later[0], earlier[0])
        return [torch.where(is_later, *pair) for pair in zip(later, earlier, strict=True)]

    def spelling(x: Tensor, dim: int) -> tuple[Tensor, ...]:
        places = torch.arange(x.shape[dim]).reshape(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
        return tuple(_scan([x, places.expand(x.shape)], dim, better))

    return spelling


def _search(
    edges: Tensor, x: Tensor, right: bool = False, side: str | None = None, **_: Any
) -> Tensor:
    edges, x = edges if edges.dim() == 1 else edges[..., None, :], x[..., None]
    return (x >= edges if right or side == "right" else x > edges).sum(-1)


def _distances(x: Tensor, y: Tensor, p: float = 2, *_: Any) -> Tensor:
    return torch.linalg.vector_norm(x[..., :, None, :] - y[..., None, :, :], p, -1)


SPELLINGS: dict[Any, Spelling] = {
    **{op: _on_numbers(op) for op in (aten.sum, aten.mean, aten.cumsum)},
    aten.any: _truth(aten.any),
    aten.all: _truth(aten.all),
    aten.argmax: _flat_index(torch.argmax),
    aten.argmin: _flat_index(torch.argmin),
    aten.prod: _product,
    aten.log_softmax: _log_softmax,
    aten._log_softmax: _log_softmax,
    aten.kthvalue.default: _ranked,
    aten.median.default: lambda x: x.flatten().median(0)[0],
    aten.median.dim: lambda x, dim, *keep: _ranked(x, (x.shape[dim] + 1) // 2, dim, *keep),
    aten.sort.stable: lambda x, stable, dim=-1, descending=False: x.sort(dim, descending),
    aten.var.correction: _variance,
    aten.std.correction: _deviation,
    aten.var_mean.correction: _with_mean(_variance),
    aten.std_mean.correction: _with_mean(_deviation),
    aten.cumprod: _running(torch.mul),
    aten.logcumsumexp: _running(_log_of_sum),
    aten.cummax: _running_best(torch.ge),
    aten.cummin: _running_best(torch.le),
    aten.searchsorted.Tensor: _search,
    aten.bucketize.Tensor: lambda x, edges, **options: _search(edges, x, **options),
    aten.cdist: _distances,
}
