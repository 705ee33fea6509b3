"""Convolution and pooling."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from math import inf, prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pocketrank.graph.replace import Spelling
from pocketrank.spellings.layers import conv_transpose, each_axis
from pocketrank.spellings.resizing import adaptive_avg_pool

aten = torch.ops.aten
Sizes = Sequence[int]


def _batched(op: Callable[..., Any], count: int, spelling: Spelling | None = None) -> Spelling:
    """Core ML's windows need a batch axis."""

    def batched(x: Tensor, *rest: Any) -> Any:
        if x.dim() == count + 1:
            return op(x[None], *rest)[0]
        return spelling(x, *rest) if spelling else NotImplemented

    return batched


def _pool_settings(
    count: int,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> tuple[list[list[int]], bool]:
    settings = [each_axis(one, count) for one in (kernel, stride or kernel, padding, dilation)]
    return settings, ceil_mode


def _dilated_max_pool(x: Tensor, *rest: Any) -> Any:
    settings, ceil_mode = _pool_settings(x.dim() - 2, *rest)
    if max(settings[-1]) == 1:
        return NotImplemented
    for axis, (size, step, pad, gap) in enumerate(zip(*settings, strict=True), 2):
        length = x.shape[axis] + 2 * pad - gap * (size - 1) + (step - 1) * ceil_mode
        end = min(length, x.shape[axis] + pad)
        x = functional.pad(x, [0, 0] * (x.dim() - 1 - axis) + [pad, pad + step], value=-inf)
        taps = (aten.slice(x, axis, at * gap, at * gap + end, step) for at in range(size))
        x = reduce(torch.maximum, taps)
    return x


def _unfold(x: Tensor, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Tensor:
    """coremltools stores a weight for each pair of channels, and cannot take a dynamic batch."""
    planes, taps = x.reshape(-1, 1, *x.shape[-2:]), prod(kernel)
    weight = torch.eye(taps).reshape(taps, 1, *kernel)
    patches = aten.conv2d(planes, weight, None, stride, padding, dilation)
    return patches.reshape(*x.shape[:-3], x.shape[-3] * taps, prod(patches.shape[2:]))


def _max_pool_with_places(x: Tensor, *rest: Any) -> Any:
    """The first tap of each window that holds its largest value gives the place."""
    settings, ceil_mode = _pool_settings(2, *rest)
    largest, (height, width) = aten.max_pool2d(x, *settings, ceil_mode), x.shape[-2:]
    places = torch.zeros_like(largest, dtype=torch.int64)
    for tap in reversed(list(product(*map(range, settings[0])))):
        axes = zip(largest.shape[-2:], tap, (height, width), *settings[1:], strict=True)
        rows, columns = (
            (torch.arange(count) * step - pad + at * gap).clamp(0, size - 1)
            for count, at, size, step, pad, gap in axes
        )
        is_largest = x.index_select(-2, rows).index_select(-1, columns) == largest
        places = torch.where(is_largest, rows[:, None] * width + columns, places)
    return largest, places


SPELLINGS: dict[Any, Spelling] = {
    aten.im2col: _unfold,
    aten.max_pool2d_with_indices: _max_pool_with_places,
}
for count in (1, 2, 3):
    SPELLINGS[getattr(aten, f"adaptive_avg_pool{count}d")] = adaptive_avg_pool
    for name, spelling in {
        "conv": None,
        "conv_transpose": conv_transpose,
        "max_pool": _dilated_max_pool,
        "avg_pool": None,
    }.items():
        op = getattr(aten, f"{name}{count}d")
        SPELLINGS[op] = _batched(op, count, spelling)
