"""Less common layers, from the common ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Sizes = Any  # One for each axis.


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Any = 0,
    dilation: Sizes = (1,),
    groups: int = 1,
) -> Any:
    if not isinstance(padding, str):
        return NotImplemented
    margin = dilation[0] * (weight.shape[-1] - 1) if padding == "same" else 0
    x = functional.pad(x, (margin // 2, margin - margin // 2))
    return functional.conv1d(x, weight, bias, stride, 0, dilation, groups)


def each_axis(sizes: Sizes | int, count: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else sizes
    return list(sizes) * (count // len(sizes))


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Sizes = (0,),
    output_padding: Sizes = (0,),
    groups: int = 1,
    dilation: Sizes = (1,),
) -> Any:
    """An output padding is cut from the unpadded result."""
    count = weight.dim() - 2
    convolve = getattr(functional, f"conv_transpose{count}d")
    if not any(output_padding):
        return NotImplemented
    pairs = zip(each_axis(padding, count), each_axis(output_padding, count), strict=True)
    sides = [side for cut, more in reversed(list(pairs)) for side in (-cut, more - cut)]
    stride, none, dilation = (each_axis(sizes, count) for sizes in (stride, (0,), dilation))
    x = _cut_and_pad(convolve(x, weight, None, stride, none, none, groups, dilation), sides)
    return x if bias is None else x + bias.reshape(-1, *[1] * count)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1, 1, 1),
    padding: Any = (0, 0, 0),
    dilation: Sizes = (1, 1, 1),
    groups: int = 1,
) -> Any:
    """A 2-D conv of each frame, with the frames that its kernel spans as further channels."""
    if isinstance(padding, str):
        return NotImplemented
    x = functional.pad(x, (0, 0, 0, 0, padding[0], padding[0]))
    span = x.shape[2] - dilation[0] * (weight.shape[2] - 1)
    starts = range(0, dilation[0] * weight.shape[2], dilation[0])
    frames = [x[:, :, start : start + span : stride[0]].transpose(1, 2) for start in starts]
    stacked = torch.stack([part.flatten(0, 1) for part in frames], 2).flatten(1, 2)
    geometry = stride[1:], padding[1:], dilation[1:], groups
    y = functional.conv2d(stacked, weight.flatten(1, 2), bias, *geometry)
    return y.unflatten(0, (-1, frames[0].shape[1])).transpose(1, 2)


def avg_pool3d(
    x: Tensor, kernel_size: Sizes, stride: Sizes = (), padding: Sizes = (0, 0, 0), *rest: Any
) -> Any:
    """Each frame is pooled, and then the frames."""
    if any(rest[2:]):
        return NotImplemented
    geometry = kernel_size, stride or kernel_size, padding
    pool: Any = functional.avg_pool2d
    y = pool(x.flatten(1, -3), *(each[1:] for each in geometry), *rest)
    over_frames = [[each[0], one] for each, one in zip(geometry, (1, 1, 0), strict=True)]
    z = pool(y.reshape(*x.shape[:-2], -1), *over_frames, *rest)
    return z.unflatten(-1, y.shape[-2:])


def avg_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0, 0),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if not divisor_override or ceil_mode:
        return NotImplemented
    mean = functional.avg_pool2d(x, kernel_size, stride or kernel_size, padding)
    return mean * (kernel_size[0] * kernel_size[-1] / divisor_override)


def _cut_and_pad(x: Tensor, margins: Sizes, *rest: Any, **options: Any) -> Tensor:
    for dim, (before, after) in enumerate(zip(margins[::2], margins[1::2], strict=True), 1):
        x = x.narrow(-dim, max(0, -before), x.shape[-dim] + min(0, before) + min(0, after))
    if max(margins) <= 0:
        return x
    return functional.pad(x, [max(0, margin) for margin in margins], *rest, **options)


def pad(x: Tensor, margins: Sizes, *rest: Any, **options: Any) -> Any:
    """A negative margin cuts."""
    is_cut = min(margins, default=0) < 0
    return _cut_and_pad(x, margins, *rest, **options) if is_cut else NotImplemented


def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(
        (x.unsqueeze(-1) * y.unsqueeze(-2)).flatten(-2), weight.flatten(1), bias
    )


def cdist(x: Tensor, y: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)
    return distances


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., Any]:
    def both(x: Tensor, dim: Any = None, *rest: Any, **options: Any) -> tuple[Tensor, Tensor]:
        found = spread(x, dim, *rest, **options)
        return found, x.mean(dim).reshape(found.shape)

    return both


def fold(
    x: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes,
    padding: Sizes,
    stride: Sizes,
) -> Tensor:
    """Each patch is added where it came from, as a transposed conv with a one-hot kernel does."""
    geometry = list(zip(output_size, kernel_size, dilation, padding, stride, strict=True))
    spans = [divmod(n + 2 * p - d * (k - 1) - 1, s) for n, k, d, p, s in geometry]
    area = kernel_size[0] * kernel_size[1]
    patches = x.reshape(-1, area, *(count + 1 for count, _ in spans))
    kernel = torch.tensor(np.eye(area).reshape(area, 1, *kernel_size), dtype=x.dtype)
    margins = [
        n for p, (_, rest) in zip(padding[::-1], spans[::-1], strict=True) for n in (-p, rest - p)
    ]
    summed = _cut_and_pad(
        functional.conv_transpose2d(patches, kernel, None, stride, dilation=dilation), margins
    )
    return summed.reshape(*x.shape[:-2], x.shape[-2] // area, *output_size)


SPELLINGS: dict[str, Callable[..., Any]] = {
    "conv1d": conv1d,
    "conv3d": conv3d,
    "avg_pool3d": avg_pool3d,
    "conv_transpose1d": conv_transpose,
    "conv_transpose2d": conv_transpose,
    "avg_pool2d": avg_pool2d,
    "bilinear": bilinear,
    "pad": pad,
    "constant_pad_nd": lambda x, margins, value=0: pad(x, margins, value=value),
    "cdist": cdist,
    "col2im": fold,
    "var_mean": _with_mean(torch.var),
    "std_mean": _with_mean(torch.std),
}
