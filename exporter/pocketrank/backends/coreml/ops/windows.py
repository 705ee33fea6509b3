"""Convolutions, pooling and resampling."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pocketrank.backends.base import NotEvaluated

Sizes = Sequence[int]
Sides = list[tuple[int, int]]


def _sides(x: Tensor, spans: Sizes, strides: Sizes, pad_type: str, pad: Sizes) -> Sides:
    """The padding before and after each spatial axis, for windows that cover `spans`."""
    if pad_type == "custom":
        return list(zip(pad[::2], pad[1::2], strict=True))
    sides = []
    for size, span, stride in zip(x.shape[2:], spans, strides, strict=True):
        total = 0 if pad_type == "valid" else max(0, span - 1 - (size - 1) % stride)
        before = (total + (pad_type == "same_lower")) // 2
        sides.append((before, total - before))
    return sides


def _padded(x: Tensor, sides: Sides, value: float = 0) -> Tensor:
    amounts = [amount for side in reversed(sides) for amount in side]
    return functional.pad(x, amounts, value=value) if any(amounts) else x


def _conv(
    x: Tensor,
    weight: Tensor,
    strides: Sizes,
    pad_type: str,
    dilations: Sizes,
    groups: int,
    pad: Sizes = (),
    bias: Tensor | None = None,
) -> Tensor:
    spans = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilations, strict=True)]
    x, none = _padded(x, _sides(x, spans, strides, pad_type, pad)), [0] * len(spans)
    return torch.convolution(x, weight, bias, strides, none, dilations, False, none, groups)


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    strides: Sizes,
    pad_type: str,
    dilations: Sizes,
    groups: int,
    pad: Sizes = (),
    bias: Tensor | None = None,
    output_shape: Sizes = (),
) -> Tensor:
    if pad_type == "same":
        raise NotEvaluated("conv_transpose")
    none = [0] * len(strides)
    full = torch.convolution(x, weight, None, strides, none, dilations, True, none, groups)
    sides = [(-before, -after) for before, after in _sides(x, none, strides, pad_type, pad)]
    for axis, size in enumerate(output_shape[2:]):
        sides[axis] = sides[axis][0], size - sides[axis][0] - full.shape[2 + axis]
    result = _padded(full, sides)
    return result if bias is None else result + bias.reshape(-1, *[1] * len(none))


def _pool(kind: str) -> Callable[..., Tensor]:
    def kernel(
        x: Tensor,
        kernel_sizes: Sizes,
        strides: Sizes,
        pad_type: str,
        ceil_mode: bool,
        pad: Sizes = (),
        exclude_padding_from_average: bool = False,
    ) -> Tensor:
        pool = getattr(functional, f"{kind}_pool{len(strides)}d")
        sides = _sides(x, kernel_sizes, strides, pad_type, pad)
        if ceil_mode:  # It is defined as PyTorch's, and its padding is symmetric.
            counting = (
                {"count_include_pad": not exclude_padding_from_average} if kind == "avg" else {}
            )
            padding = [before for before, _ in sides]
            return pool(x, kernel_sizes, strides, padding, ceil_mode=True, **counting)
        result = pool(_padded(x, sides, -inf if kind == "max" else 0), kernel_sizes, strides)
        if exclude_padding_from_average:
            return result / pool(_padded(torch.ones_like(x[:1, :1]), sides), kernel_sizes, strides)
        return result

    return kernel


def _resized(x: Tensor, size: Sizes, mode: str, align_corners: bool | None = None) -> Tensor:
    planes = x.reshape(1, -1, *x.shape[-2:])
    resized = functional.interpolate(planes, list(size), mode=mode, align_corners=align_corners)
    return resized.reshape(*x.shape[:-2], *size)


def _upsample(mode: str) -> Callable[..., Tensor]:
    def kernel(
        x: Tensor,
        scale_factor_height: float,
        scale_factor_width: float,
        align_corners: bool | None = None,
        half_pixel_centers: bool | None = None,
    ) -> Tensor:
        if half_pixel_centers is not None and half_pixel_centers == align_corners:
            raise NotEvaluated("upsample_bilinear")
        scaled = torch.tensor([scale_factor_height, scale_factor_width]) * torch.tensor(
            x.shape[-2:]
        )
        return _resized(x, scaled.long().tolist(), mode, align_corners)

    return kernel


def _resample(
    x: Tensor,
    coordinates: Tensor,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Tensor:
    if coordinates_mode != "normalized_minus_one_to_one" or padding_value:
        raise NotEvaluated("resample")
    # PyTorch mirrors about the corner pixels' centres or edges, as `align_corners` says.
    mirror = "reflection" if align_corners else "symmetric"
    modes = {"constant": "zeros", "border": "border", mirror: "reflection"}
    if padding_mode not in modes:
        raise NotEvaluated("resample")
    return functional.grid_sample(x, coordinates, sampling_mode, modes[padding_mode], align_corners)


KERNELS: dict[str, Callable[..., Any]] = {
    "avg_pool": _pool("avg"),
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _pool("max"),
    "resample": _resample,
    "resize_nearest_neighbor": lambda x, target_size_height, target_size_width: _resized(
        x, (target_size_height, target_size_width), "nearest"
    ),
    "upsample_bilinear": _upsample("bilinear"),
    "upsample_nearest_neighbor": _upsample("nearest"),
}
