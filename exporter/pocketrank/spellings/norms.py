"""Norms that subtract the mean before they square. The other order loses a small variance."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from torch import Tensor
from torch.nn import functional


def _standardized(x: Tensor, axes: int, eps: float) -> Tensor:
    rows = x.flatten(-axes)
    rows = rows - rows.mean(-1, keepdim=True)
    return (rows * ((rows * rows).mean(-1, keepdim=True) + eps).rsqrt()).reshape(x.shape)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Tensor:
    return _affine(_standardized(x, len(shape), eps), weight, bias, shape)


def group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    rows = _standardized(x.reshape(-1, groups, prod(x.shape[1:]) // groups), 1, eps)
    return _affine(rows.reshape(x.shape), weight, bias, [-1] + [1] * (x.ndim - 2))


def instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, uses_input: bool, *rest: Any
) -> Tensor:
    _momentum, eps, _ = rest
    if uses_input:
        return group_norm(x, x.shape[1], weight, bias, eps)
    return functional.batch_norm(x, mean, variance, weight, bias, eps=eps)


SPELLINGS: dict[str, Callable[..., Any]] = {
    "layer_norm": layer_norm,
    "group_norm": group_norm,
    "instance_norm": instance_norm,
}
