"""Ops that move or pick values."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pocketrank.graph.replace import Spelling

aten = torch.ops.aten


def _as_strided(
    x: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Any:
    if not x.is_contiguous():
        return NotImplemented
    places = torch.full((), (storage_offset or x.storage_offset()) - x.storage_offset())
    for length, step in zip(size, stride, strict=True):
        places = places[..., None] + torch.arange(length) * step
    return x.flatten()[places]


def _unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    axis = dimension % x.dim()
    places = torch.arange(0, x.shape[axis] - size + 1, step)[:, None] + torch.arange(size)
    return aten.index(x, [*[None] * axis, places]).movedim(axis + 1, -1)


def _diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """coremltools keeps the shape, and zeroes what is off the diagonal."""
    x = x.movedim((dim1, dim2), (-2, -1))[..., max(0, -offset) :, max(0, offset) :]
    return x.flatten(-2)[..., :: x.shape[-1] + 1][..., : min(x.shape[-2:])]


def _index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    """coremltools handles one flat list of places rightly, and few other forms."""
    first, *rest = indices
    if first is not None and first.dtype is torch.bool and not rest and values.numel() == 1:
        chosen, value = first.reshape(*first.shape, *[1] * (x.dim() - first.dim())), values.sum()
        return torch.where(chosen, x + value if accumulate else value, x).to(x.dtype)
    has_mask = any(index is not None and index.dtype is torch.bool for index in indices)
    if has_mask or (first is not None and not rest and first.dim() == 1):
        return NotImplemented
    places = aten.index(torch.arange(x.numel()).reshape(x.shape), indices)
    updates = values.expand(places.shape).flatten()
    return x.flatten().index_put([places.flatten()], updates, accumulate).reshape(x.shape)


def _cropped(x: Tensor, shape: Sequence[int], but: int | None = None) -> Tensor:
    for axis, size in enumerate(shape):
        if axis != but and x.shape[axis] != size:
            x = x.narrow(axis, 0, size)
    return x


def _gather(x: Tensor, dim: int, index: Tensor, **_: Any) -> Any:
    """Core ML needs the other axes to agree, and gathers no booleans."""
    if x.dtype is torch.bool:
        return x.long().gather(dim, index) != 0
    cropped = _cropped(x, index.shape, but=dim % x.dim())
    return NotImplemented if cropped is x else cropped.gather(dim, index)


def _scatter(scatter: Callable[..., Tensor]) -> Spelling:
    """coremltools needs the other axes to be fixed, and to agree. Otherwise all is flattened."""

    def spelling(
        x: Tensor, dim: int, index: Tensor, updates: Any, *rest: Any, **options: Any
    ) -> Any:
        if not isinstance(updates, Tensor):
            return scatter(x, dim, index, torch.full_like(index, updates, dtype=x.dtype), **options)
        if x.dtype is torch.bool:
            return scatter(x.long(), dim, index, updates.long(), *rest, **options) != 0
        source, axis = _cropped(updates, index.shape), dim % x.dim()
        pairs = enumerate(zip(x.shape, index.shape, strict=True))
        if all(at == axis or (isinstance(one, int) and one == other) for at, (one, other) in pairs):
            return (
                NotImplemented
                if source is updates
                else scatter(x, dim, index, source, *rest, **options)
            )
        places = torch.arange(x.numel()).reshape(x.shape).gather(dim, index).flatten()
        return scatter(x.flatten(), 0, places, source.flatten(), *rest, **options).reshape(x.shape)

    return spelling


def _constant_pad(x: Tensor, pad: Sequence[int], value: float = 0) -> Any:
    """coremltools pads integers as floats, and cannot crop."""
    if (x.is_floating_point() or x.is_complex()) and min(pad) >= 0:
        return NotImplemented
    for axis, before, after in zip(reversed(range(x.dim())), pad[::2], pad[1::2], strict=False):
        x = x.narrow(axis, max(0, -before), x.shape[axis] + min(0, before) + min(0, after))
        shapes = ([*x.shape[:axis], max(0, n), *x.shape[axis + 1 :]] for n in (before, after))
        start, end = (x.new_full(shape, value) for shape in shapes)
        x = torch.cat([part for part in (start, x, end) if part.shape[axis]], axis)
    return x


def _pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    """Core ML mirrors or repeats along the last two axes only, and never wraps around."""
    if mode == "constant":
        return aten.constant_pad_nd(x, pad, value or 0)
    if mode != "circular" and len(pad) <= 4 and min(pad) >= 0 and x.is_floating_point():
        return NotImplemented
    for axis, before, after in zip(reversed(range(x.dim())), pad[::2], pad[1::2], strict=False):
        last = x.shape[axis] - 1
        places = torch.arange(-before, last + 1 + after)
        if mode == "reflect":
            places = last - (last - places.abs()).abs()
        x = x.index_select(
            axis, places % (last + 1) if mode == "circular" else places.clamp(0, last)
        )
    return x


def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    if len({tensor.dtype for tensor in tensors}) == 1:
        return NotImplemented
    return torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def _copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(x.dtype).expand(x.shape).clone()


def _full(size: Sequence[int], value: Any, dtype: Any = None, **_: Any) -> Any:
    """coremltools fails on an empty shape, and passes an integer through a float."""
    wanted = dtype or torch.result_type(value, value)
    if isinstance(value, float) and not (wanted.is_floating_point or wanted.is_complex):
        return torch.full(size, int(value), dtype=wanted)
    if not size:
        return torch.scalar_tensor(value, dtype=wanted)
    return NotImplemented if dtype else torch.full(size, value, dtype=wanted)


def _new_full(x: Tensor, size: Sequence[int], value: Any, dtype: Any = None, **_: Any) -> Tensor:
    return torch.full(size, value, dtype=dtype or x.dtype)


def _flags_as_numbers(op: Callable[..., Any]) -> Spelling:
    """For an op that Core ML has for numbers only."""

    def spelling(x: Tensor, *rest: Any) -> Any:
        if x.dtype is not torch.bool:
            return NotImplemented
        result = op(x.long(), *rest)
        return (result[0] != 0, *result[1:]) if isinstance(result, tuple) else result.bool()

    return spelling


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = mask.expand(x.shape)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[places].reshape(x.shape), x)


SPELLINGS: dict[Any, Spelling] = {
    aten.as_strided: _as_strided,
    aten.constant_pad_nd: _constant_pad,
    aten.copy.default: _copy,
    aten.diagonal: _diagonal,
    aten.diagonal_copy: _diagonal,
    aten.gather.default: _gather,
    aten.index_put: _index_put,
    aten._unsafe_index_put: aten.index_put,
    aten.full.default: _full,
    aten.new_full: _new_full,
    aten.new_ones: lambda x, size, **options: _new_full(x, size, 1, **options),
    aten.new_zeros: lambda x, size, **options: _new_full(x, size, 0, **options),
    # coremltools subtracts the tensor from itself, which is NaN where that is infinite.
    aten.zeros_like: lambda x, **options: _new_full(x, x.shape, 0, **options),
    aten.expand: lambda x, size, **_: NotImplemented if size else x.clone(),
    aten.masked_scatter: _masked_scatter,
    **{op: _flags_as_numbers(op) for op in (aten.index_select, aten.amax, aten.amin)},
    **{op: _flags_as_numbers(op) for op in (aten.max, aten.min, aten.maximum, aten.minimum)},
    **{op: _flags_as_numbers(op) for op in (aten.gt, aten.ge, aten.lt, aten.le)},
    aten.pad: _pad,
    aten.scatter: _scatter(aten.scatter),
    aten.scatter_reduce: _scatter(aten.scatter_reduce),
    aten.scatter_add: _scatter(aten.scatter_add),
    aten.stack: _stack,
    aten.unfold: _unfold,
}
