"""The real inputs that `export` takes int8 ranges from, and those that it checks the files on."""

from pocketbench.errors import PocketError
from pocketrank.capture.reference import Reference
from pocketrank.data.dataset import Batch, batches_of
from pocketrank.data.reader import Data, read_data

SAMPLES, CHECKS = 64, 8


def int8_samples(
    data: Data, reference: Reference, notes: list[str]
) -> tuple[list[Batch], list[Batch]]:
    """Both are shaped like the example, and share no sample."""
    example = tuple(reference.example)
    dataset, size = read_data(data, reference.module, example), len(example[0])
    notes += dataset.notes
    batches = batches_of(dataset.sample(size * (SAMPLES + CHECKS)), size)
    if len(batches) < 2:
        raise PocketError(f"int8 needs {2 * size} calibration samples or more, not {dataset.size}.")
    found, wanted = ([tuple(part.shape) for part in batch] for batch in (batches[0], example))
    if found != wanted:
        raise PocketError(f"The calibration data gives inputs of {found}, not {wanted}.")
    batches = [
        tuple(part.to(like.dtype, copy=True) for part, like in zip(batch, example, strict=True))
        for batch in batches
    ]
    checks = max(1, len(batches) * CHECKS // (SAMPLES + CHECKS))
    return batches[checks:], batches[:checks]
