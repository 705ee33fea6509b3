"""Elementwise ops, activations and reductions."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Function = Callable[..., Any]

UNARY: dict[str, Function] = {
    name: getattr(torch, name)
    for name in (
        *("abs", "acos", "asin", "atan", "atanh", "ceil", "cos", "cosh", "erf", "exp", "exp2"),
        *("floor", "logical_not", "relu", "round", "sigmoid", "sign", "sin", "sinh", "sqrt"),
        *("square", "tan", "tanh"),
    )
} | {name: getattr(functional, name) for name in ("relu6", "silu", "softplus", "softsign")}
BINARY: dict[str, Function] = {
    name: getattr(torch, name)
    for name in (
        *("add", "sub", "mul", "pow", "maximum", "minimum", "not_equal", "greater", "less"),
        *("greater_equal", "less_equal", "logical_and", "logical_or", "logical_xor"),
    )
} | {"equal": torch.eq, "floor_div": torch.floor_divide, "mod": torch.remainder}
REDUCTIONS: dict[str, Function] = {
    "sum": torch.sum,
    "mean": lambda x, *how: x.float().mean(*how),
    "max": torch.amax,
    "min": torch.amin,
    "prod": lambda x, axes, _: reduce(lambda part, axis: part.prod(axis, True), axes, x),
    "l1_norm": lambda x, *how: x.abs().sum(*how),
    "l2_norm": lambda x, *how: x.square().sum(*how).sqrt(),
    "sum_square": lambda x, *how: x.square().sum(*how),
    "log_sum": lambda x, *how: x.sum(*how).log(),
    "log_sum_exp": torch.logsumexp,
}


def _unary(function: Function) -> Function:
    return lambda x: function(x)


def _binary(function: Function) -> Function:
    return lambda x, y: function(x, y)


def _reduction(function: Function) -> Function:
    def kernel(x: Tensor, keep_dims: bool, axes: list[int] | None = None) -> Tensor:
        axes = list(range(x.dim())) if axes is None else axes
        result = function(x, axes, True)
        return result if keep_dims else result.squeeze(axes)

    return kernel


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.dim() - 2))


def _gelu(x: Tensor, mode: str) -> Tensor:
    if mode == "SIGMOID_APPROXIMATION":
        return x * (1.702 * x).sigmoid()
    return functional.gelu(x, approximate="none" if mode == "EXACT" else "tanh")


def _cumsum(x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    sums = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
    return sums - x if exclusive else sums


KERNELS: dict[str, Function] = {
    **{name: _unary(function) for name, function in UNARY.items()},
    **{name: _binary(function) for name, function in BINARY.items()},
    **{f"reduce_{name}": _reduction(function) for name, function in REDUCTIONS.items()},
    "reduce_argmax": lambda x, axis, keep_dims, output_dtype=None: x.argmax(axis, keep_dims),
    "reduce_argmin": lambda x, axis, keep_dims, output_dtype=None: x.argmin(axis, keep_dims),
    "cumsum": _cumsum,
    "cast": lambda x, dtype: x,  # Every result is cast to its declared type.
    "identity": lambda x: x,
    "real_div": lambda x, y: x / y if x.is_floating_point() else x.div(y, rounding_mode="trunc"),
    "select": lambda cond, a, b: torch.where(cond, a, b),
    "inverse": lambda x, epsilon: 1 / (x + epsilon),
    "log": lambda x, epsilon: (x + epsilon).log(),
    "rsqrt": lambda x, epsilon: (x + epsilon).rsqrt(),
    "clip": lambda x, alpha, beta: x.clamp(alpha, beta),
    "threshold": lambda x, alpha: x.maximum(alpha),
    "clamped_relu": lambda x, alpha, beta: torch.where(x >= 0, x, alpha * x).minimum(beta),
    "elu": lambda x, alpha: functional.elu(x, float(alpha)),
    "gelu": _gelu,
    "leaky_relu": lambda x, alpha: functional.leaky_relu(x, float(alpha)),
    "linear_activation": lambda x, alpha, beta: alpha * x + beta,
    "prelu": lambda x, alpha: functional.prelu(x, alpha),
    "scaled_tanh": lambda x, alpha, beta: alpha * (beta * x).tanh(),
    "sigmoid_hard": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "softmax": lambda x, axis: x.softmax(axis),
    "softplus_parametric": lambda x, alpha, beta: (
        _per_channel(alpha, x) * functional.softplus(_per_channel(beta, x) * x)
    ),
    "thresholded_relu": lambda x, alpha: torch.where(x >= alpha, x, 0),
}
