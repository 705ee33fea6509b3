"""Resizing and sampling of images."""

from collections.abc import Sequence
from math import floor
from typing import Any

import torch
from torch import Tensor

from pocketrank.graph.replace import Spelling

aten = torch.ops.aten
Sizes = Sequence[int]


def _resized_axis(x: Tensor, axis: int, size: int, step: float, mode: str) -> Tensor:
    places, last = torch.arange(size, dtype=torch.float32), x.shape[axis] - 1
    if mode in ("nearest", "nearest-exact"):
        places = (places + 0.5 * (mode == "nearest-exact")) * step
        return x.index_select(axis, places.long().clamp(max=last))
    if mode == "corners":
        places = places * (last / max(1, size - 1))
    else:
        places = ((places + 0.5) * step - 0.5).clamp(min=0)
    below, above = (x.index_select(axis, (places.long() + up).clamp(max=last)) for up in (0, 1))
    share = (places - places.floor()).reshape(-1, *[1] * (x.dim() - 1 - axis))
    return below + (above - below) * share


def _resize(x: Tensor, sizes: Sizes | None, scales: Sequence[float] | None, mode: str) -> Any:
    """Core ML's own ops serve for whole factors on one or two axes."""
    lengths = x.shape[2:]
    sizes = sizes or [floor(n * scale) for n, scale in zip(lengths, scales or (), strict=True)]
    scales = scales or [size / n for size, n in zip(sizes, lengths, strict=True)]
    is_whole = all(scale == int(scale) for scale in scales)
    if is_whole and x.dim() <= 4 and mode != "nearest-exact" and x.is_floating_point():
        return NotImplemented
    for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2):
        x = _resized_axis(x, axis, size, 1 / scale, mode)
    return x


def _nearest(mode: str) -> Spelling:
    return lambda x, sizes, scales: _resize(x, sizes, scales, mode)


def _linear(x: Tensor, sizes: Sizes | None, align_corners: bool, scales: Any) -> Any:
    return _resize(x, sizes, scales, "corners" if align_corners else "centres")


def _affine_grid(theta: Tensor, size: Sizes, align_corners: bool) -> Tensor:
    """coremltools takes it only straight before a `grid_sample`, and of one kind."""
    lengths = size[2:]
    spans = [torch.linspace(-1, 1, n) * (n > 1 if align_corners else 1 - 1 / n) for n in lengths]
    points = torch.stack([*torch.meshgrid(spans, indexing="ij")[::-1], torch.ones(lengths)], -1)
    return (points.flatten(0, -2) @ theta.mT).unflatten(1, lengths)


SPELLINGS: dict[Any, Spelling] = {
    aten.upsample_linear1d.vec: _linear,
    aten.upsample_bilinear2d.vec: _linear,
    aten.upsample_trilinear3d.vec: _linear,
    aten.affine_grid_generator: _affine_grid,
}
for count in (1, 2, 3):
    SPELLINGS[getattr(aten, f"upsample_nearest{count}d").vec] = _nearest("nearest")
    SPELLINGS[getattr(aten, f"_upsample_nearest_exact{count}d").vec] = _nearest("nearest-exact")
