"""A uniform sample of a DataLoader, or of any other source of batches."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as torch_data

from pocketbench.errors import PocketError
from pocketrank.data.binding import Binding
from pocketrank.data.dataset import Batch, Dataset, batches_of, first_values, room_for, shuffled

# A source that does not know its length may be endless.
MAX_STREAM_SAMPLES, MAX_STREAM_BYTES = 200_000, 16 * 2**30
_MAX_INDEXED_SAMPLES = 20_000_000


def _shapes(batch: Batch, skip: int = 0) -> list[tuple[int, ...]]:
    return [tuple(part.shape[skip:]) for part in batch]


def _with_sample_axis(batches: Iterable[Any], binding: Binding) -> Iterator[Batch]:
    """Items may be batches, single samples, or whole inputs that must not be taken apart."""
    layouts, first, is_whole = binding.layouts(), None, False
    for number, batch in enumerate(batches):
        inputs = binding.typed(binding.inputs_of(batch), f"Batch {number}")
        if first is None:
            is_row = _shapes(inputs, 1) in layouts[:1] and all(p.shape[:1] == (1,) for p in inputs)
            first, is_whole = inputs, _shapes(inputs) in layouts and not is_row
        lengths = {len(part) if part.ndim else None for part in inputs}
        has_rows = _shapes(inputs, 1) == _shapes(first, 1) and len(lengths - {None}) == 1
        if is_whole and _shapes(inputs) == _shapes(first):
            yield tuple(part[None] for part in inputs)
        elif has_rows and None not in lengths and not is_whole:
            yield inputs
        elif has_rows and _shapes(inputs, 1) in layouts[:1]:  # Such as a short last batch.
            yield from (tuple(part[None] for part in b) for b in batches_of(inputs, len(first[0])))
        else:
            raise PocketError(
                f"Batch {number} has shapes {_shapes(inputs)}, and the first {_shapes(first)}. "
                "Put the batch axis first, and pad or resize all samples alike."
            )


def _drawn_by_index(loader: Any, binding: Binding, most: int) -> tuple[Iterable[Any], int | None]:
    """A loader of only the samples that will be kept, and the number that there are in all."""
    is_plain = getattr(type(loader), "__iter__", None) is torch_data.DataLoader.__iter__
    if not is_plain or isinstance(loader.dataset, torch_data.IterableDataset):
        return loader, None
    if loader.batch_sampler is None or not (first := next(iter(loader.batch_sampler), None)):
        return loader, None
    # Sorted, so that a loader that shuffles gives the same samples in every run.
    indices = sorted(islice(chain.from_iterable(loader.batch_sampler), _MAX_INDEXED_SAMPLES))
    size = len(first)

    def loader_of(kept: list[Any], workers: int) -> Iterable[Any]:
        return torch_data.DataLoader(
            loader.dataset,
            size,
            sampler=kept,
            collate_fn=loader.collate_fn,
            num_workers=workers,
            worker_init_fn=loader.worker_init_fn,
            generator=torch.Generator().manual_seed(0),
        )

    batch = next(_with_sample_axis(loader_of(indices[:size], 0), binding))
    count = min(most, room_for(batch)) * size // len(batch[0])
    kept = [indices[place] for place in shuffled(len(indices))[:count]]
    is_taken_apart = len(batch[0]) == size
    loader = loader_of(sorted(kept) if is_taken_apart else kept, loader.num_workers)
    return loader, len(indices) * len(batch[0]) // size


def _has_length(source: Any) -> bool:
    with suppress(TypeError):
        return len(source) >= 0
    return False


def _lowest(held: list[Batch], count: int) -> Batch:
    """The rows with the lowest lots, which are the first part of each batch, in their order."""
    lots = torch.cat([batch[0] for batch in held])
    bar = lots.kthvalue(min(count, len(lots))).values
    kept = [tuple(part[batch[0] <= bar] for part in batch) for batch in held]
    held.clear()
    return tuple(map(torch.cat, zip(*kept, strict=True)))


def read_batches(source: Any, binding: Binding, most: int) -> Dataset:
    if isinstance(source, Tensor | np.ndarray | Mapping):
        source = [source]
    elif isinstance(source, torch_data.Dataset) and not isinstance(source, Iterable):
        source = torch_data.DataLoader(source, batch_size=32)
    if not isinstance(source, Iterable):
        raise PocketError(f"Give the data as a path or as batches, not as {type(source).__name__}.")
    source, total = _drawn_by_index(source, binding, most)
    generator, is_finite = torch.Generator().manual_seed(0), _has_length(source)
    held: list[Batch] = []
    seen, waiting, bar, notes = 0, 0, 1.0, []
    for inputs in _with_sample_axis(source, binding):
        most = min(most, room_for(inputs))
        lots = torch.rand(len(inputs[0]), generator=generator, dtype=torch.float64)
        if (drawn := lots < bar).any():
            held.append(tuple(part[drawn] for part in (lots, *inputs)))
            waiting += len(held[-1][0])
        if waiting > 1.25 * most:
            held, waiting = [_lowest(held, most)], most
            bar = float(held[0][0].max())
        seen += len(lots)
        if not is_finite and seen >= min(MAX_STREAM_SAMPLES, room_for(inputs, MAX_STREAM_BYTES)):
            notes = [
                f"The calibration data has no length, so only its first {seen:,} samples were "
                "drawn from. If it is sorted, shuffle it or give a DataLoader."
            ]
            break
    if not seen:
        raise PocketError("The calibration data is empty. Give at least a few hundred samples.")
    inputs = _lowest(held, most)[1:]
    size, total = len(inputs[0]), total or seen
    count = f"{size:,}" if size == total else f"a random {size:,} of {total:,}"
    named = zip(binding.names, _shapes(inputs, 1), strict=False)
    shapes = ", ".join(f"{name} {shape}" for name, shape in named)
    description = f"{count} samples ({shapes}), {first_values(inputs)}"
    return replace(Dataset.of(inputs), description=description, notes=notes)
