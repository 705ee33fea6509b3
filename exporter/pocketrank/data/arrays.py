"""`.npy` and `.npz` files that hold model inputs, ready to use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, is_zipfile

import numpy as np
from torch import Tensor

from pocketbench.errors import PocketError
from pocketrank.data.dataset import Batch, Dataset, as_tensor

LABEL_KEYS = ("y", "label", "labels", "target", "targets")
MAX_NPZ_BYTES = 4 * 2**30


def _arrays(path: Path, split: Sequence[str]) -> dict[str, Any]:
    """Keys such as x_train and y_test are narrowed to the first of `split` that occurs."""
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return {"x": loaded}
    with loaded:
        if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_NPZ_BYTES:
            raise PocketError(f"{path} unpacks to over 4 GiB. Save fewer samples, or an .npy file.")
        for suffix in (f"_{name}" for name in split):
            if keys := [key for key in loaded if key.lower().endswith(suffix)]:
                return {key[: -len(suffix)]: loaded[key] for key in keys}
        if has_splits(path):
            raise PocketError(f"{path} has a train part, but none whose name ends in _test.")
        return dict(loaded)


def has_splits(path: Path) -> bool:
    """Whether calibration and evaluation would read different parts of this file."""
    if not is_zipfile(path):
        return False
    with np.load(path) as loaded:
        return any(key.lower().endswith("_train") for key in loaded)


def _fitted(array: Any, example: Tensor, path: Path) -> Any:
    """A view with the example's sample shape, where there is only one way to get it."""
    wanted, found = tuple(example.shape[1:]), array.shape[1:]
    if example.is_floating_point() != (array.dtype.kind == "f"):
        raise PocketError(
            f"{path} holds {array.dtype} but the model takes {example.dtype}. Save the inputs "
            "as the model takes them, after any scaling and normalization."
        )
    if [size for size in found if size != 1] == [size for size in wanted if size != 1]:
        return array.reshape(len(array), *wanted)
    if len(wanted) == 3 and found == (*wanted[1:], wanted[0]):
        return np.moveaxis(array, -1, 1)
    raise PocketError(
        f"{path} holds samples of shape {found} but the model takes {wanted}. "
        "Put the sample axis first, or give --input with the shape that you want."
    )


def read_arrays(path: Path, example: Batch | None, labelled: bool) -> Dataset:
    try:
        arrays = _arrays(path, ("test", "val") if labelled else ("train",))
    except (ValueError, EOFError, BadZipFile) as error:
        raise PocketError(f"Cannot read {path} as arrays of numbers: {error}") from error
    labels = [arrays.pop(key) for key in list(arrays) if key.lower() in LABEL_KEYS]
    inputs = list(arrays.values())
    sizes = {len(array) if array.ndim else 0 for array in (*inputs, *labels)}
    shapes = {key: array.shape for key, array in arrays.items()}
    is_numeric = all(array.dtype.kind in "fiub" for array in inputs)
    if (
        not is_numeric
        or len(sizes) != 1
        or 0 in sizes
        or len(inputs) != len(example or inputs or [0])
    ):
        raise PocketError(
            f"{path} must hold one array of numbers per model input, in order, each with a row "
            f"per sample, and any labels as 'y'. It holds {shapes}."
        )
    if example:
        inputs = [_fitted(array, like, path) for array, like in zip(inputs, example, strict=True)]

    def read(picked: Sequence[int]) -> Batch:
        batch = tuple(as_tensor(np.asarray(array[list(picked)])) for array in inputs)
        return tuple(
            part.to(like.dtype) for part, like in zip(batch, example or batch, strict=True)
        )

    if not labelled:
        return Dataset(len(inputs[0]), read)
    numbers = labels[0].reshape(len(labels[0]), -1) if len(labels) == 1 else np.array([[""]])
    if numbers.dtype.kind not in "fiub" or (numbers % 1).any():
        raise PocketError(f"{path} needs one array of class numbers, named 'y' or 'labels'.")
    numbers = numbers.argmax(1) if numbers.shape[1] > 1 else numbers[:, 0]
    return Dataset(len(inputs[0]), read, as_tensor(numbers.astype(np.int64)))
