"""Samples that are read only when they are needed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pocketbench.errors import PocketError
from pocketrank.data.labels import Labelling

Batch = tuple[Tensor, ...]

MAX_CALIBRATION_SAMPLES = 10_000
MAX_CALIBRATION_BYTES = 2**30


@dataclass(frozen=True)
class Dataset:
    """`read` gives the model's inputs for some sample numbers.

    `notes` say what was left out and may go into a bundle. `description` shows a sample, and
    may not.
    """

    size: int
    read: Callable[[Sequence[int]], Batch]
    description: str = ""
    labelling: Labelling | None = None
    notes: list[str] = field(default_factory=list)
    from_images: bool = False

    @classmethod
    def of(cls, inputs: Batch) -> "Dataset":
        return cls(len(inputs[0]), lambda picked: tuple(t[list(picked)] for t in inputs))

    @property
    def labels(self) -> Tensor | None:
        return torch.tensor(self.labelling.numbers) if self.labelling else None

    def chunks(self, size: int) -> Iterator[Batch]:
        for start in range(0, self.size, size):
            yield self.read(range(start, min(start + size, self.size)))

    def sample(self, most: int = MAX_CALIBRATION_SAMPLES) -> Batch:
        """As many as fit in memory, in a seeded random order: data is often sorted by class."""
        samples = self.read(shuffled(self.size)[: min(most, room_for(self.read([0])))])
        if not all(torch.isfinite(part).all() for part in samples):
            raise PocketError("The calibration data holds NaN or infinity. Remove those samples.")
        return samples


def shuffled(count: int) -> list[int]:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0)).tolist()


def batches_of(samples: Batch, size: int) -> list[Batch]:
    """Whole batches only, since a model is traced for one size."""
    split = zip(*(part.split(size) for part in samples), strict=True)
    return [batch for batch in split if len(batch[0]) == size]


def room_for(samples: Batch, memory: int = MAX_CALIBRATION_BYTES) -> int:
    """How many samples like these fit in memory."""
    return max(1, memory // max(1, sum(part[:1].nbytes for part in samples)))


def as_tensor(values: Any) -> Tensor:
    """On the CPU, and in float32 if it holds real numbers."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiub":
        is_wide = values.dtype.kind == "u" and values.itemsize > 1  # torch barely supports these.
        dtype = np.dtype(np.int64) if is_wide else values.dtype.newbyteorder("=")
        values = torch.from_numpy(np.array(values, dtype, order="C"))
    if not isinstance(values, Tensor):
        raise PocketError(
            f"A batch must be a tensor, or a tuple or dict of tensors, not {type(values).__name__}."
        )
    values = values.detach().cpu()
    return values.float() if values.is_floating_point() else values


def first_values(sample: Batch) -> str:
    values = ", ".join(f"{value:.4g}" for value in sample[0][0].flatten()[:4].tolist())
    return f"the first starts with {values}"
