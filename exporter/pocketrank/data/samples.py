"""The user's real inputs, as `export` verifies and quantizes with them."""

from pocketbench.errors import PocketError
from pocketbench.progress import Progress
from pocketrank.data.binding import Binding
from pocketrank.data.dataset import Batch, batches_of
from pocketrank.data.options import NO_OPTIONS, ReadOptions
from pocketrank.data.reader import Data, read_data
from pocketrank.graph.reference import Reference


def real_samples(
    data: Data,
    reference: Reference,
    *,
    most: int,
    options: ReadOptions = NO_OPTIONS,
    say: Progress = lambda _: None,
) -> list[Batch]:
    """From one to `most` batches like the example, in a seeded random order, sharing no sample."""
    binding, example = Binding.of_reference(reference), reference.example
    size = len(example[0]) if example[0].ndim else 1
    dataset = read_data(data, reference.module, binding, options=options, most=size * most, say=say)
    found, wanted = ([tuple(part.shape[1:]) for part in dataset.read([0])], binding.layouts())
    if found not in wanted:
        raise PocketError(
            f"The calibration data gives inputs of {found} for each sample, not {wanted[0]}. "
            "Give an example of that shape, or other data."
        )
    if found == wanted[-1]:  # Each sample is a whole input, perhaps without a batch axis.
        samples = list(zip(*dataset.sample(most), strict=True))
    else:
        samples = batches_of(dataset.sample(size * most), size)
    batches = [
        binding.typed([part.clone() for part in batch], "The calibration data") for batch in samples
    ]
    if not batches:
        raise PocketError(
            f"The example is a batch of {size}, but there are only {dataset.size} calibration "
            "samples. Give more of them, or a smaller example."
        )
    return batches
