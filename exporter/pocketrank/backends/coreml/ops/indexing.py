"""Ops that make, move or pick values without changing them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pocketrank.backends.base import NotEvaluated

Mask = Sequence[bool] | None
SCATTER_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _slice_by_index(
    x: Tensor,
    begin: list[int],
    end: list[int],
    stride: list[int] | None = None,
    begin_mask: Mask = None,
    end_mask: Mask = None,
    squeeze_mask: Mask = None,
) -> Tensor:
    def piece(axis: int) -> int | slice:
        start = None if begin_mask and begin_mask[axis] else begin[axis]
        if squeeze_mask and squeeze_mask[axis]:
            return start or 0
        stop = None if end_mask and end_mask[axis] else end[axis]
        return slice(start, stop, stride[axis] if stride else None)

    # PyTorch has no negative strides.
    return torch.from_numpy(np.array(x.numpy()[tuple(map(piece, range(x.dim())))]))


def _slice_by_size(x: Tensor, begin: list[int], size: list[int]) -> Tensor:
    for axis, (start, length) in enumerate(zip(begin, size, strict=True)):
        x = x.narrow(axis, start, x.shape[axis] - start % x.shape[axis] if length < 0 else length)
    return x


def _reshape(x: Tensor, shape: list[int]) -> Tensor:
    """A size of 0 stands for the input's, with the axes aligned at the right."""
    return x.reshape([size or x.shape[at] for at, size in enumerate(shape, -len(shape))])


def _concat(values: list[Tensor], axis: int, interleave: bool) -> Tensor:
    values = [torch.atleast_1d(value) for value in values]
    axis %= values[0].dim()
    if interleave:
        return torch.stack(values, axis + 1).flatten(axis, axis + 1)
    return torch.cat(values, axis)


def _split(
    x: Tensor, axis: int, num_splits: int = 1, split_sizes: list[int] | None = None
) -> Sequence[Tensor]:
    return x.split_with_sizes(split_sizes, axis) if split_sizes else x.chunk(num_splits, axis)


def _pad(x: Tensor, pad: list[int], mode: str, constant_val: float) -> Tensor:
    sides = [[0, 0]] * (x.dim() - len(pad) // 2) + np.reshape(pad, (-1, 2)).tolist()
    if mode == "constant":
        return torch.from_numpy(np.pad(x.numpy(), sides, constant_values=constant_val))
    return torch.from_numpy(np.pad(x.numpy(), sides, "reflect" if mode == "reflect" else "edge"))


def _gather(x: Tensor, indices: Tensor, axis: int, batch_dims: int, **_: bool) -> Tensor:
    axis %= x.dim()
    if batch_dims:
        rows = zip(x, indices, strict=True)
        return torch.stack([_gather(*row, axis - 1, batch_dims - 1) for row in rows])
    return torch.ops.aten.index(x, [*[None] * axis, indices])


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int, **_: bool) -> Tensor:
    if batch_dims:
        rows = zip(x, indices, strict=True)
        return torch.stack([_gather_nd(*row, batch_dims - 1) for row in rows])
    return x[indices.unbind(-1)]


def _scatter_along_axis(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int, mode: str, **_: bool
) -> Tensor:
    if mode == "update":
        return data.scatter(axis, indices, updates)
    if mode not in SCATTER_REDUCTIONS:
        raise NotEvaluated(f"scatter ({mode})")
    return data.scatter_reduce(axis, indices, updates, SCATTER_REDUCTIONS[mode])


def _scatter(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int, mode: str, **_: bool
) -> Tensor:
    shape = list(data.shape)
    shape[axis] = indices.numel()
    places = indices.reshape(-1, *[1] * (data.dim() - 1 - axis % data.dim())).expand(shape)
    return _scatter_along_axis(data, places, updates.reshape(shape), axis, mode)


def _scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str, **_: bool) -> Tensor:
    rows = data.flatten(0, indices.shape[-1] - 1)
    numbers = torch.arange(len(rows)).reshape(data.shape[: indices.shape[-1]])
    return _scatter(rows, numbers[indices.unbind(-1)], updates, 0, mode).reshape(data.shape)


def _topk(
    x: Tensor, k: int, axis: int, ascending: bool, return_indices: bool, **_: Any
) -> Sequence[Tensor]:
    return x.topk(k, axis, largest=not ascending)[: 1 + return_indices]


def _one_hot(
    indices: Tensor, one_hot_vector_size: int, axis: int, on_value: float, off_value: float
) -> Tensor:
    is_on = indices[..., None] == torch.arange(one_hot_vector_size)
    return torch.where(is_on, on_value, off_value).movedim(-1, axis)


def _band_part(x: Tensor, lower: int, upper: int) -> Tensor:
    x = x.triu(-lower) if lower >= 0 else x
    return x.tril(upper) if upper >= 0 else x


def _depth_to_space(x: Tensor, block_size: int) -> Tensor:
    by_channel = x.unflatten(1, (block_size**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(by_channel, block_size)


def _space_to_depth(x: Tensor, block_size: int) -> Tensor:
    by_channel = functional.pixel_unshuffle(x, block_size)
    return by_channel.unflatten(1, (-1, block_size**2)).transpose(1, 2).flatten(1, 2)


KERNELS: dict[str, Callable[..., Any]] = {
    "argsort": lambda x, axis, ascending: x.argsort(
        dim=axis, descending=not ascending, stable=True
    ),
    "band_part": _band_part,
    "concat": _concat,
    "crop": lambda x, crop_height, crop_width: functional.pad(
        x, [-side for side in crop_width + crop_height]
    ),
    "depth_to_space": _depth_to_space,
    "expand_dims": lambda x, axes: x.reshape(np.expand_dims(x.numpy(), axes).shape),
    "fill": lambda shape, value: value.expand(shape),
    "fill_like": lambda ref_tensor, value: value.expand(ref_tensor.shape),
    "flatten2d": lambda x, axis: x.reshape(x.shape[:axis].numel(), -1),
    "gather": _gather,
    "gather_along_axis": lambda x, indices, axis, **_: x.gather(axis, indices),
    "gather_nd": _gather_nd,
    "non_zero": lambda x: x.nonzero(),
    "one_hot": _one_hot,
    "pad": _pad,
    "pixel_shuffle": lambda x, upscale_factor: functional.pixel_shuffle(x, upscale_factor),
    "pixel_unshuffle": lambda x, downscale_factor: functional.pixel_unshuffle(x, downscale_factor),
    "range_1d": lambda start, end, step: torch.arange(start, end, step),
    "reshape": _reshape,
    "reverse": lambda x, axes=None: x.flip(list(range(x.dim())) if axes is None else axes),
    "scatter": _scatter,
    "scatter_along_axis": _scatter_along_axis,
    "scatter_nd": _scatter_nd,
    "shape": lambda x: torch.tensor(x.shape),
    "slice_by_index": _slice_by_index,
    "slice_by_size": _slice_by_size,
    "sliding_windows": lambda x, axis, size, stride: x.unfold(axis, size, stride).movedim(
        -1, axis % x.dim() + 1
    ),
    "space_to_depth": _space_to_depth,
    "split": _split,
    "squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes),
    "stack": lambda values, axis: torch.stack(values, axis),
    "tile": lambda x, reps: x.tile(reps),
    "topk": _topk,
    "transpose": lambda x, perm: x.permute(perm),
}
