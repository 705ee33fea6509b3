"""Attention, normalization and other layers."""

from collections.abc import Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pocketrank.graph.replace import Spelling
from pocketrank.spellings.attention import attention
from pocketrank.spellings.norms import group_norm, instance_norm

aten = torch.ops.aten
Sizes = Sequence[int]


def _rms_norm(x: Tensor, shape: Sizes, weight: Tensor | None = None, eps: Any = None) -> Tensor:
    """coremltools divides by the largest value first, which may be 0, and scales `eps` with it."""
    power = (x * x).mean(list(range(-len(shape), 0)), keepdim=True)
    x = x * (power + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt()
    return x if weight is None else x * weight


def _instance_norm(x: Tensor, *rest: Any) -> Any:
    """coremltools ignores running statistics, and Core ML's op has at most two spatial axes."""
    uses_input = rest[4]
    return NotImplemented if uses_input and x.dim() <= 4 else instance_norm(x, *rest)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    if scale == input_scale == 1:
        return NotImplemented
    return functional.elu(x * input_scale, alpha * input_scale) * (scale / input_scale)


def _addmm(bias: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return x @ y * alpha + bias * beta if beta else x @ y * alpha


def _matmul(x: Tensor, y: Tensor) -> Any:
    """Core ML's linear op takes no vector."""
    if y.dim() == 1:
        return (x * y).sum(-1)
    return (x[None] @ y).squeeze(-2) if x.dim() == 1 else NotImplemented


def _embedding_bag(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    _scales_gradient: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, ...]:
    """`mode` is 0 for a sum, 1 for a mean and 2 for a maximum."""
    places, rows = torch.arange(ids.shape[0]), table[ids]
    ends = (
        offsets[1:] if include_last_offset else functional.pad(offsets[1:], (0, 1), value=2**31 - 1)
    )
    members = (offsets[: ends.shape[0], None] <= places) & (places < ends[:, None])
    if padding_idx is not None:
        members = members & (ids != padding_idx)
    counts = members.sum(1, keepdim=True)
    if mode == 2:
        bags = torch.where(counts > 0, torch.where(members[..., None], rows, -inf).amax(1), 0.0)
    else:
        bags = members * (1.0 if weights is None else weights) @ rows
        bags = bags / counts.clamp(min=1) if mode else bags
    return bags, ids, ids, ids  # The others serve only the backward pass.


SPELLINGS: dict[Any, Spelling] = {
    aten.addmm.default: _addmm,
    aten.embedding_bag: _embedding_bag,
    aten.matmul: _matmul,
    aten.elu: _elu,
    # coremltools adds an axis, which fails at rank 5, and cannot take a dynamic batch.
    aten.group_norm: group_norm,
    aten.instance_norm: _instance_norm,
    aten.rms_norm: _rms_norm,
    aten.scaled_dot_product_attention: attention,
}
