"""Running products, maxima and sums of exponentials, in a logarithmic number of steps."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pocketrank.spellings.elementwise import logaddexp


def _scan(x: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    length, reach = x.shape[dim], 1
    while reach < length:
        later = combine(x.narrow(dim, 0, length - reach), x.narrow(dim, reach, length - reach))
        x, reach = torch.cat([x.narrow(dim, 0, reach), later], dim), 2 * reach
    return x


def _running_best(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Any]:
    def values_and_places(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        values = _scan(x, dim, combine)
        places = torch.arange(x.shape[dim]).view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
        return values, _scan(torch.where(x == values, places, 0), dim, torch.maximum)

    return values_and_places


SPELLINGS: dict[str, Callable[..., Any]] = {
    "cumprod": lambda x, dim, **to: _scan(x.to(to.get("dtype") or x.dtype), dim, torch.mul),
    "cummax": _running_best(torch.maximum),
    "cummin": _running_best(torch.minimum),
    "logcumsumexp": lambda x, dim: _scan(x, dim, logaddexp),
}
