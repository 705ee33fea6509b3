"""Functions of single values, in forms that neither overflow nor need a rare operation."""

from collections.abc import Callable
from math import pi
from typing import Any

import torch
from torch import Tensor


def _softplus_tail(x: Tensor) -> Tensor:
    return (-x.abs()).exp().log1p()


def log_sigmoid(x: Tensor) -> Tensor:
    return -(-x).relu() - _softplus_tail(x)


def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = x * beta
    return torch.where(scaled > threshold, x, (scaled.relu() + _softplus_tail(scaled)) / beta)


def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return torch.maximum(x, y) + _softplus_tail(torch.where(x == y, 0, x - y))


def _is_negative(x: Tensor) -> Tensor:
    """True for minus zero too."""
    return x + 1 / x < 0


def copysign(x: Tensor, sign: Tensor | float) -> Tensor:
    return torch.where(_is_negative(torch.ones_like(x) * sign), -x.abs(), x.abs())


def atan2(y: Tensor, x: Tensor) -> Tensor:
    larger = torch.maximum(x.abs(), y.abs())
    angle = (torch.minimum(x.abs(), y.abs()) / torch.where(larger > 0, larger, 1)).atan()
    angle = torch.where(y.abs() > x.abs(), pi / 2 - angle, angle)
    angle = torch.where(_is_negative(x), pi - angle, angle)
    return torch.where(_is_negative(y), -angle, angle)


def _with_alpha(operation: Callable[..., Tensor]) -> Callable[..., Any]:
    def scaled_first(x: Tensor, other: Any, alpha: float = 1) -> Any:
        return NotImplemented if alpha == 1 else operation(x, other * alpha)

    return scaled_first


def _exclusive_or(x: Tensor, y: Any) -> Any:
    return (x & ~y) | (~x & y) if x.dtype == torch.bool else NotImplemented


def gelu(x: Tensor, *, approximate: str = "none") -> Any:
    if approximate == "none":
        return NotImplemented
    return x * (x * ((8 / pi) ** 0.5 + 0.044715 * (8 / pi) ** 0.5 * x * x)).sigmoid()


def remainder(x: Tensor, divisor: Any) -> Any:
    """For integers, with the divisor's sign."""
    if torch.result_type(x, divisor).is_floating_point:
        return NotImplemented
    return x - x // divisor * divisor


def prelu(x: Tensor, weight: Tensor) -> Any:
    if x.ndim == 4:  # The common case, which every runtime has a kernel for.
        return NotImplemented
    return x.relu() - weight.view(-1, *[1] * (x.ndim - 2)) * (-x).relu()


def round_to(x: Tensor, *, decimals: int = 0) -> Any:
    return (x * 10.0**decimals).round() / 10.0**decimals if decimals else NotImplemented


SPELLINGS: dict[str, Callable[..., Any]] = {
    "log_sigmoid": log_sigmoid,
    "softplus": softplus,
    "logaddexp": logaddexp,
    "copysign": copysign,
    "atan2": atan2,
    "hypot": lambda x, y: (x * x + y * y).sqrt(),
    "erfc": lambda x: 1 - x.erf(),
    "gelu": gelu,
    "remainder": remainder,
    "prelu": prelu,
    "round": round_to,
    "add": _with_alpha(torch.add),
    "sub": _with_alpha(torch.sub),
    "rsub": _with_alpha(torch.rsub),
    **dict.fromkeys(("__xor__", "bitwise_xor", "logical_xor"), _exclusive_or),
}
