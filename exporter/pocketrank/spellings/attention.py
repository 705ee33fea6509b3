"""Attention whose fully masked rows are zero, as in PyTorch. Converters give NaN or an average."""

from math import inf
from typing import Any

import torch
from torch import Tensor


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query * (query.shape[-1] ** -0.5 if scale is None else scale) @ key.mT
    if is_causal:
        scores = scores + torch.full(scores.shape[-2:], -inf).triu(1)
    if attn_mask is None:
        return scores.softmax(-1) @ value
    if attn_mask.dtype is torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -inf)
    sees = attn_mask.amax(-1, keepdim=True) > -inf
    return (scores + torch.where(sees, attn_mask, 0.0)).softmax(-1) @ value * sees


def _if_masked(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> Any:
    is_masked = rest and rest[0] is not None
    return attention(query, key, value, *rest, **options) if is_masked else NotImplemented


SPELLINGS = {"scaled_dot_product_attention": _if_masked}
