"""Attention whose fully masked rows are zero, as in PyTorch. Converters give NaN or an average."""

from typing import Any

import torch
from torch import Tensor


def masked_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if attn_mask is None or is_causal:
        return NotImplemented
    if enable_gqa:
        copies = query.shape[-3] // key.shape[-3]
        key, value = (part.repeat_interleave(copies, -3) for part in (key, value))
    # Finite, and with room for a score to be added or the row's largest to be subtracted.
    lowest = torch.finfo(query.dtype).min / 2
    if attn_mask.dtype == torch.bool:
        is_open = attn_mask.to(query.dtype)
        bias = (1 - is_open) * lowest
    else:
        is_open = (attn_mask > -torch.inf).to(query.dtype)
        bias = attn_mask.clamp_min(lowest)
    scores = query * (query.shape[-1] ** -0.5 if scale is None else scale) @ key.transpose(-1, -2)
    return (scores + bias).softmax(-1) @ value * is_open.amax(-1, keepdim=True)


SPELLINGS = {"scaled_dot_product_attention": masked_attention}
