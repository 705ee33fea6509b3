"""Resizing and adaptive pooling, one axis at a time."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

aten = torch.ops.aten
Sizes = Sequence[Any] | None


def _along_last(x: Tensor, weights: Any) -> Tensor:
    """`weights` is an array with a row for each output."""
    if ((weights != 0).sum(1) == 1).all():  # A pick is cheaper, and keeps infinities apart.
        return x.index_select(-1, torch.tensor(weights.argmax(1)))
    return functional.linear(x, torch.tensor(weights, dtype=x.dtype))


def _as_matmuls(resize: Callable[..., Tensor]) -> Callable[..., Any]:
    """PyTorch's own weights, read off by resizing an identity matrix along one axis."""

    def weights(length: int, axis: int, size: Sizes, rest: Sequence[Any]) -> Any:
        *options, factors = rest
        factors = [1.0, factors[axis]] if factors else None
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            identity = torch.eye(length)[None, None]
            resized = resize(identity, [length, size[axis]] if size else None, *options, factors)
            return resized[0, 0].T.contiguous().numpy()

    def resized(x: Tensor, size: Sizes, *rest: Any) -> Any:
        if not x.is_floating_point():
            return NotImplemented
        x = _along_last(x, weights(x.shape[-1], 1, size, rest)).transpose(-1, -2)
        return _along_last(x, weights(x.shape[-1], 0, size, rest)).transpose(-1, -2)

    return resized


def _unless_whole(spelling: Callable[..., Any]) -> Callable[..., Any]:
    """Converters agree with PyTorch on enlarging by a whole factor, and do that faster."""

    def resized(x: Tensor, size: Sizes, *rest: Any) -> Any:
        factors = [n / m for n, m in zip(size, x.shape[-2:], strict=True)] if size else rest[-1]
        return spelling(x, size, *rest) if any(f % 1 for f in factors) else NotImplemented

    return resized


def _bilinear(x: Tensor, size: Sizes, align_corners: bool, factors: Sizes) -> Any:
    """Converters forget a scale factor, and work from the rounded size that it gives."""
    if not factors or not any(f * n % 1 for f, n in zip(factors, x.shape[-2:], strict=True)):
        return NotImplemented
    return _as_matmuls(aten.upsample_bilinear2d.vec)(x, size, align_corners, factors)


def _adaptive_windows(length: int, count: int) -> tuple[Tensor, Tensor]:
    """Where each window starts and ends, as columns."""
    windows = torch.arange(count)[:, None]
    return windows * length // count, ((windows + 1) * length + count - 1) // count


def adaptive_avg_pool(x: Tensor, sizes: Sequence[int]) -> Any:
    """Converters slice out every window, and then cannot take a dynamic batch."""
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


def _adaptive_max_pool(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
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


SPELLINGS: dict[str, Callable[..., Any]] = {
    "_upsample_bilinear2d_aa": _as_matmuls(aten._upsample_bilinear2d_aa.vec),
    "_upsample_bicubic2d_aa": _as_matmuls(aten._upsample_bicubic2d_aa.vec),
    "upsample_bicubic2d": _as_matmuls(aten.upsample_bicubic2d.vec),
    "upsample_bilinear2d": _bilinear,
    "upsample_nearest2d": _unless_whole(_as_matmuls(aten.upsample_nearest2d.vec)),
    "_upsample_nearest_exact2d": _as_matmuls(aten._upsample_nearest_exact2d.vec),
    "adaptive_avg_pool2d": adaptive_avg_pool,
    "adaptive_max_pool1d": lambda x, size: tuple(
        part.squeeze(-2) for part in _adaptive_max_pool(x.unsqueeze(-2), [1, *size])
    ),
    "adaptive_max_pool2d": _adaptive_max_pool,
}
