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

aten = torch.ops.aten
Sizes = Sequence[int]


def _each_axis(sizes: Sizes | int, count: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else sizes
    return list(sizes) * (count // len(sizes))


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Sizes = (0,),
    output_padding: Sizes = (0,),
    groups: int = 1,
    dilation: Sizes = (1,),
) -> Any:
    """coremltools gets an output padding wrong unless it is within the padding."""
    if not any(output_padding):
        return NotImplemented
    count = weight.dim() - 2
    convolve = getattr(functional, f"conv_transpose{count}d")
    pairs = zip(_each_axis(padding, count), _each_axis(output_padding, count), strict=True)
    sides = [side for cut, more in reversed(list(pairs)) for side in (-cut, more - cut)]
    x = functional.pad(convolve(x, weight, None, stride, 0, 0, groups, dilation), sides)
    return x if bias is None else x + bias.reshape(-1, *[1] * count)


def _batched(op: Callable[..., Any], count: int, spelling: Spelling | None = None) -> Spelling:
    """Core ML's windows need a batch axis."""

    def batched(x: Tensor, *rest: Any) -> Any:
        if x.dim() == count + 1:
            return op(x[None], *rest)[0]
        return spelling(x, *rest) if spelling else NotImplemented

    return batched


def _dilated_max_pool(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> Any:
    if max(dilation) == 1:
        return NotImplemented
    count = x.dim() - 2
    settings = [_each_axis(one, count) for one in (kernel, stride or kernel, padding, dilation)]
    for axis, (size, step, pad, gap) in enumerate(zip(*settings, strict=True), 2):
        length = x.shape[axis] + 2 * pad - gap * (size - 1) + (step - 1) * ceil_mode
        end = min(length, x.shape[axis] + pad)
        x = functional.pad(x, [0, 0] * (x.dim() - 1 - axis) + [pad, pad + step], value=-inf)
        taps = (aten.slice(x, axis, at * gap, at * gap + end, step) for at in range(size))
        x = reduce(torch.maximum, taps)
    return x


def _adaptive_windows(length: int, count: int) -> tuple[Tensor, Tensor]:
    """Where each window starts and ends, as columns."""
    windows = torch.arange(count)[:, None]
    return windows * length // count, ((windows + 1) * length + count - 1) // count


def _adaptive_avg_pool(x: Tensor, sizes: Sizes) -> Any:
    """coremltools slices out every window, and cannot take a dynamic batch."""
    axes, lengths = list(range(-len(sizes), 0)), x.shape[-len(sizes) :]
    if prod(sizes) == 1:
        return x.mean(axes, keepdim=True)
    kernel, rests = zip(*map(divmod, lengths, sizes), strict=True)
    if not any(rests):
        return getattr(functional, f"avg_pool{len(sizes)}d")(x, kernel)
    for axis, length, count in zip(axes, lengths, sizes, strict=True):
        (starts, ends), places = _adaptive_windows(length, count), torch.arange(length)
        shares = ((starts <= places) & (places < ends)) / (ends - starts)
        x = functional.linear(x.transpose(axis, -1), shares).transpose(axis, -1)
    return x


def _adaptive_max_pool(x: Tensor, sizes: Sizes) -> tuple[Tensor, Tensor]:
    if prod(sizes) == 1:
        largest, place = x.flatten(-2).max(-1, keepdim=True)
        return largest[..., None], place[..., None]
    taps = []
    for length, count in zip(x.shape[-2:], sizes, strict=True):
        starts, ends = _adaptive_windows(length, count)
        taps.append((starts + torch.arange(length // count + 2)).minimum(ends - 1))
    places = (taps[0][:, None, :, None] * x.shape[-1] + taps[1][:, None]).flatten(2)
    largest, tap = x.flatten(-2)[..., places].max(-1)
    firsts = torch.arange(prod(sizes)).reshape(sizes) * places.shape[2]
    return largest, places.flatten()[firsts + tap]


def _unfold(x: Tensor, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Tensor:
    """coremltools stores a weight for each pair of channels, and cannot take a dynamic batch."""
    planes, taps = x.reshape(-1, 1, *x.shape[-2:]), prod(kernel)
    weight = torch.eye(taps).reshape(taps, 1, *kernel)
    patches = aten.conv2d(planes, weight, None, stride, padding, dilation)
    return patches.reshape(*x.shape[:-3], x.shape[-3] * taps, prod(patches.shape[2:]))


def _max_pool_with_places(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> Any:
    """The first tap of each window that holds its largest value gives the place."""
    settings = [_each_axis(one, 2) for one in (kernel, stride or kernel, padding, dilation)]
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
    aten.adaptive_max_pool2d: _adaptive_max_pool,
    aten.adaptive_max_pool1d: lambda x, size: tuple(
        part.squeeze(-2) for part in _adaptive_max_pool(x.unsqueeze(-2), [1, *size])
    ),
    aten.max_pool2d_with_indices: _max_pool_with_places,
}
for count in (1, 2, 3):
    SPELLINGS[getattr(aten, f"adaptive_avg_pool{count}d")] = _adaptive_avg_pool
    for name, spelling in {
        "conv": None,
        "conv_transpose": _conv_transpose,
        "max_pool": _dilated_max_pool,
        "avg_pool": None,
    }.items():
        op = getattr(aten, f"{name}{count}d")
        SPELLINGS[op] = _batched(op, count, spelling)
