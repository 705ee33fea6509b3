"""Example inputs and shape constraints for a dynamic batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim

# ExecuTorch and Core ML plan their memory for the largest batch, so there must be one.
MAX_BATCH = 64


def with_batch(tensors: Sequence[Tensor], batched: Sequence[bool], batch: int) -> list[Tensor]:
    return [
        tensor[torch.arange(batch) % len(tensor)] if varies else tensor
        for tensor, varies in zip(tensors, batched, strict=True)
    ]


def at_least_two(tensors: Sequence[Tensor], batched: Sequence[bool]) -> list[Tensor]:
    """A batch of 1 would be traced as a constant."""
    return with_batch(tensors, batched, max(2, len(tensors[0])) if any(batched) else 0)


def batch_shapes(tensors: Sequence[Tensor], batched: Sequence[bool]) -> list[Any]:
    """The `dynamic_shapes` entry of each tensor."""
    largest = max(
        [MAX_BATCH, *(len(t) for t, varies in zip(tensors, batched, strict=True) if varies)]
    )
    batch = Dim("batch", min=1, max=largest)
    return [{0: batch} if varies else None for varies in batched]
