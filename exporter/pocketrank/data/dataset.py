"""Samples that are read only when they are needed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pocketbench.errors import PocketError

Batch = tuple[Tensor, ...]

MAX_CALIBRATION_SAMPLES = 10_000
MAX_CALIBRATION_BYTES = 2**30


@dataclass(frozen=True)
class Dataset:
    """`read` gives the model's inputs for some sample numbers. `notes` say what was left out."""

    size: int
    read: Callable[[Sequence[int]], Batch]
    labels: Tensor | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, inputs: Batch, labels: Tensor | None = None) -> "Dataset":
        return cls(len(inputs[0]), lambda picked: tuple(t[list(picked)] for t in inputs), labels)

    def chunks(self, size: int) -> Iterator[Batch]:
        for start in range(0, self.size, size):
            yield self.read(range(start, min(start + size, self.size)))

    def sample(self, most: int = MAX_CALIBRATION_SAMPLES) -> Batch:
        """As many as fit in memory, in a seeded random order: data is often sorted by class."""
        count = min(most, _room(self.read([0])))
        order = torch.randperm(self.size, generator=torch.Generator().manual_seed(0))
        samples = self.read(order[:count].tolist())
        if not all(torch.isfinite(part).all() for part in samples):
            raise PocketError("The calibration data holds NaN or infinity. Remove those samples.")
        return samples


def batches_of(samples: Batch, size: int) -> list[Batch]:
    """Whole batches only, since a model is traced for one size."""
    split = zip(*(part.split(size) for part in samples), strict=True)
    return [batch for batch in split if len(batch[0]) == size]


def _room(one_sample: Batch) -> int:
    return max(1, MAX_CALIBRATION_BYTES // max(1, sum(part.nbytes for part in one_sample)))


def as_tensor(values: Any) -> Tensor:
    """On the CPU, and in float32 if it holds real numbers."""
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(values.astype(values.dtype.newbyteorder("="), order="C"))
    if not isinstance(values, Tensor) or values.ndim == 0:
        raise PocketError(
            f"A batch must be a tensor or a tuple of tensors, not {type(values).__name__}."
        )
    values = values.detach().cpu()
    return values.float() if values.is_floating_point() else values


def as_batch(example: Any) -> Batch | None:
    """An example input, given as one tensor or as several."""
    if example is None:
        return None
    return tuple(map(as_tensor, example if isinstance(example, tuple | list) else [example]))


def _inputs_of(batch: Any, model: nn.Module) -> Batch:
    """What `forward` takes of a batch. The rest, such as a DataLoader's labels, is dropped."""
    parameters = signature(model.forward).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if isinstance(batch, Mapping):
        given = [name for name in names if name in batch and name != "labels"]
        if not given or given != names[: len(given)]:
            raise PocketError(
                f"The batch's keys {list(batch)} are not the first arguments of forward "
                f"({', '.join(names)}). Yield tuples of the model's inputs instead."
            )
        batch = [batch[name] for name in given]
    elif not isinstance(batch, tuple | list):
        batch = [batch]
    elif not any(p.kind is p.VAR_POSITIONAL for p in parameters):
        required = sum(p.default is p.empty for p in parameters if p.name in names)
        batch = batch[: len(names)]
        last = batch[-1] if len(batch) > required else None
        if isinstance(last, Tensor) and last.ndim == 1 and not last.is_floating_point():
            batch = batch[:-1]
    return tuple(map(as_tensor, batch))


def from_batches(batches: Iterable[Any], model: nn.Module) -> Dataset:
    """Reads until the limits on calibration data are reached, so the source may be endless."""
    read: list[Batch] = []
    count = 0
    for batch in [batches] if isinstance(batches, Tensor | np.ndarray) else batches:
        inputs = _inputs_of(batch, model)
        shapes = [[tuple(part.shape[1:]) for part in one] for one in (*read[:1], inputs)]
        if shapes[0] != shapes[-1] or len({len(part) for part in inputs}) != 1:
            raise PocketError(
                f"Batch {len(read)} has shapes {[tuple(part.shape) for part in inputs]}. A model "
                f"is compressed for one sample shape, here {shapes[0]}: put the batch axis first "
                "and pad or resize all samples alike."
            )
        read.append(inputs)
        count += len(inputs[0])
        if count >= min(MAX_CALIBRATION_SAMPLES, _room(tuple(part[:1] for part in inputs))):
            break
    if not count:
        raise PocketError("The calibration data is empty. Give at least a few hundred samples.")
    return Dataset.of(tuple(map(torch.cat, zip(*read, strict=True))))
