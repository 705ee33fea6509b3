"""The user's real inputs, as `export` verifies and quantizes with them."""

from collections.abc import Callable

from pocketbench.errors import PocketError
from pocketrank.capture.reference import Reference
from pocketrank.data.dataset import Batch, batches_of
from pocketrank.data.options import NO_OPTIONS, ReadOptions
from pocketrank.data.reader import Data, read_data


def real_samples(
    data: Data,
    reference: Reference,
    *,
    most: int,
    options: ReadOptions = NO_OPTIONS,
    say: Callable[[str], object] = lambda _: None,
) -> list[Batch]:
    """From one to `most` batches like the example, in a seeded random order, sharing no sample."""
    example = tuple(reference.example)
    dataset, size = read_data(data, reference.module, example), len(example[0])
    batches = batches_of(dataset.sample(size * most), size)
    if not batches:
        raise PocketError(
            f"The example is a batch of {size}, but there are only {dataset.size} calibration "
            "samples. Give more of them, or a smaller example."
        )
    found, wanted = ([tuple(part.shape) for part in batch] for batch in (batches[0], example))
    if found != wanted:
        raise PocketError(f"The calibration data gives inputs of {found}, not {wanted}.")
    return [
        tuple(part.to(like.dtype, copy=True) for part, like in zip(batch, example, strict=True))
        for batch in batches
    ]
