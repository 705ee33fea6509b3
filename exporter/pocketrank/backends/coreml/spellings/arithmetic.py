"""Elementwise ops. Integers stay integers, and small values keep their digits."""

import operator
from collections.abc import Callable
from math import inf, log
from typing import Any

import torch
from torch import Tensor

from pocketrank.graph.replace import Spelling

aten = torch.ops.aten

# Below this, three terms of a series are closer than `log(1 + x)` or `exp(x) - 1`.
SMALL = 1e-2
FLOAT_FUNCTIONS = (
    *(aten.acos, aten.asin, aten.atan, aten.atanh, aten.cos, aten.cosh, aten.erf, aten.exp),
    *(aten.exp2, aten.log, aten.reciprocal, aten.rsqrt, aten.sigmoid, aten.sin, aten.sinh),
    *(aten.sqrt, aten.tan, aten.tanh),
)
LOGICAL = {
    operator.and_: torch.logical_and,
    operator.or_: torch.logical_or,
    operator.xor: torch.logical_xor,
}


def _typed(value: Any, dtype: torch.dtype) -> Tensor:
    if not isinstance(value, Tensor):
        return torch.scalar_tensor(value, dtype=dtype)
    return value if value.dtype is dtype else value.to(dtype)


def _alike(x: Any, y: Any) -> list[Tensor]:
    dtype = torch.result_type(x, y)
    return [_typed(one, dtype) for one in (x, y)]


def _on_floats(function: Callable[..., Tensor]) -> Spelling:
    return lambda x: (
        NotImplemented if x.is_floating_point() or x.is_complex() else function(x.float())
    )


def _basic(function: Callable[..., Tensor]) -> Spelling:
    """coremltools overlooks `alpha`, and lets no small integer wrap around."""

    def spelling(x: Any, y: Any, alpha: float = 1) -> Any:
        if alpha != 1:
            return function(x, y * alpha)
        if (dtype := torch.result_type(x, y)) not in (torch.uint8, torch.int8, torch.int16):
            return NotImplemented
        limits, wide = torch.iinfo(dtype), function(*(one.long() for one in _alike(x, y)))
        return ((wide - limits.min) % 2**limits.bits + limits.min).to(dtype)

    return spelling


def _where(condition: Tensor, *choices: Any) -> Any:
    """coremltools fails on scalars alone, and takes the result's shape from the choices."""
    if not choices:
        return NotImplemented
    x, y = _alike(*choices)
    shape = torch.broadcast_shapes(condition.shape, x.shape, y.shape)
    if not shape:
        return torch.where(condition[None], x, y)[0]
    if shape != torch.broadcast_shapes(x.shape, y.shape):
        return torch.where(condition, x.expand(shape), y)
    return NotImplemented if x is choices[0] and y is choices[1] else torch.where(condition, x, y)


def _remainder(x: Any, y: Any) -> Tensor:
    x, y = _alike(x, y)
    if not x.is_floating_point():
        return x - x // y * y
    rest = torch.fmod(x, y)
    return torch.where(rest * y.sign() < 0, rest + y, rest)


def _floor_divide(x: Any, y: Any) -> Any:
    """coremltools drops a floor division by 1, also of floats."""
    if not torch.result_type(x, y).is_floating_point:
        return NotImplemented
    return ((x - _remainder(x, y)) / y).round()


def _divide(x: Tensor, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return NotImplemented
    return torch.floor_divide(x, y) if rounding_mode == "floor" else _truncated(*_alike(x, y))


def _truncated(x: Tensor, y: Tensor) -> Tensor:
    return (x / y).trunc() if x.is_floating_point() else (x - torch.fmod(x, y)) // y


def _bitwise(combine: Callable[[Any, Any], Any]) -> Spelling:
    def spelling(x: Any, y: Any) -> Tensor:
        x, y = _alike(x, y)
        logical = LOGICAL[combine]
        if x.dtype is torch.bool:
            return logical(x, y)
        # Core ML has no such op on integers, so each bit gets a place on a new axis.
        powers = 2 ** torch.arange(31)
        bits = logical(*(one[..., None] // powers % 2 == 1 for one in (x, y)))
        return ((bits * powers).sum(-1) + logical(x < 0, y < 0) * -(2**31)).to(x.dtype)

    return spelling


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Any:
    """coremltools fills in a missing bound with a float, which makes floats of integers."""
    are_numbers = all(isinstance(bound, int | float) for bound in (min, max))
    if x.is_floating_point() and are_numbers and min < max:
        return NotImplemented
    x = x if min is None else torch.maximum(*_alike(x, min))
    return x if max is None else torch.minimum(*_alike(x, max))


def _log1p(x: Tensor) -> Tensor:
    return torch.where(x.abs() < SMALL, x * (1 - x * (1 / 2 - x / 3)), (1 + x).log())


def _expm1(x: Tensor) -> Tensor:
    return torch.where(x.abs() < SMALL, x * (1 + x * (1 / 2 + x / 6)), x.exp() - 1)


def _asinh(x: Tensor) -> Tensor:
    return x.sign() * (x.abs() + x * x / (1 + (1 + x * x).sqrt())).log1p()


def _to(x: Tensor, dtype: torch.dtype | None = None, **_: Any) -> Any:
    """A cast to bool is merged with the one before it, so 0.5 would be true even as an integer."""
    return x != 0 if dtype is torch.bool and x.dtype is not torch.bool else NotImplemented


SPELLINGS: dict[Any, Spelling] = {
    **{op.default: _on_floats(op) for op in FLOAT_FUNCTIONS},
    aten.add: _basic(torch.add),
    aten.sub: _basic(torch.sub),
    aten.rsub: lambda x, y, alpha=1: torch.sub(*_alike(y, x), alpha=alpha),
    aten.mul: _basic(torch.mul),
    aten.div: _divide,
    aten.where: _where,
    aten.fmax: lambda x, y: torch.where(y.isnan() | (x > y), x, y),
    aten.fmin: lambda x, y: torch.where(y.isnan() | (x < y), x, y),
    aten.true_divide: torch.div,
    aten.floor_divide: _floor_divide,
    aten.remainder: _remainder,
    aten.trunc: lambda x: x.sign() * x.abs().floor(),
    aten.bitwise_and: _bitwise(operator.and_),
    aten.bitwise_or: _bitwise(operator.or_),
    aten.bitwise_xor: _bitwise(operator.xor),
    **dict.fromkeys((aten.__lshift__, aten.bitwise_left_shift), lambda x, y: x * 2**y),
    **dict.fromkeys((aten.__rshift__, aten.bitwise_right_shift), lambda x, y: x // 2**y),
    **dict.fromkeys((aten.clamp, aten.clip, aten.clamp_min), _clamp),
    aten.clamp_max: lambda x, max: _clamp(x, None, max),
    aten.log1p: _log1p,
    aten.expm1: _expm1,
    aten.log2: lambda x: x.log() / log(2),
    aten.log10: lambda x: x.log() / log(10),
    aten.asinh: _asinh,
    aten.acosh: lambda x: (x + ((x - 1) * (x + 1)).sqrt()).log(),
    aten.isinf: lambda x: x.abs() == inf,
    aten._to_copy: _to,
}
