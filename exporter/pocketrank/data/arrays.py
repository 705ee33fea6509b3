"""`.npy` and `.npz` files that hold model inputs, ready to use."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, is_zipfile

import numpy as np

from pocketbench.errors import PocketError
from pocketrank.data.binding import LABEL_KEYS, Binding
from pocketrank.data.dataset import Batch, Dataset, as_tensor, first_values
from pocketrank.data.labels import Classes
from pocketrank.data.options import Column
from pocketrank.data.summary import listed

MAX_NPZ_BYTES = 4 * 2**30
_TESTS = ("test", "val", "valid", "validation")


def _part(keys: Collection[str], labelled: bool) -> dict[str, str]:
    """The keys of one part, such as x_train or test_labels, by their names without it."""
    for part in _TESTS if labelled else ("train", *reversed(_TESTS)):
        affix = re.compile(f"^{part}_|_{part}$", re.IGNORECASE)
        if found := {affix.sub("", key): key for key in keys if affix.search(key)}:
            return found
    return {}


def has_splits(path: Path) -> bool:
    """Whether calibration and evaluation would read different parts of this file."""
    if not is_zipfile(path):
        return False
    with np.load(path) as loaded:
        return _part(loaded, labelled=False) != _part(loaded, labelled=True)


def _arrays(path: Path, binding: Binding, labelled: bool) -> tuple[Any, dict[str, str]]:
    """The arrays by key, and the key for each name."""
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return {"arr_0": loaded}, {"arr_0": "arr_0"}
    with loaded:
        if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_NPZ_BYTES:
            raise PocketError(f"{path} unpacks to over 4 GiB. Save fewer samples, or an .npy file.")
        unbound = [key for key in loaded if key not in binding.names]
        keys = _part(unbound, labelled)
        if not keys and _part(unbound, labelled=False):
            raise PocketError(f"{path} has a train part, but none whose name ends in _test.")
        keys = keys or {key: key for key in loaded}
        return {key: loaded[key] for key in keys.values()}, keys


def _viewed_as(array: Any, wanted: tuple[int, ...]) -> Any:
    """A view with this sample shape, where there is only one way to get it."""
    found = array.shape[1:]
    if [size for size in found if size != 1] == [size for size in wanted if size != 1]:
        return array.reshape(len(array), *wanted)
    if len(wanted) == 3 and wanted[0] <= 4 and found == (*wanted[1:], wanted[0]):
        return np.moveaxis(array, -1, 1)
    raise ValueError


def _shaped(inputs: list[Any], binding: Binding, path: Path) -> list[Any]:
    if not (layouts := binding.layouts()):
        return inputs
    for shapes in layouts:
        with suppress(ValueError):
            return [*map(_viewed_as, inputs, shapes), *inputs[len(shapes) :]]
    found = ", ".join(str(array.shape[1:]) for array in inputs)
    raise PocketError(
        f"{path} holds samples of shape {found} but the model takes "
        f"{', '.join(map(str, layouts[0]))}. Put the sample axis first, or give --input with the "
        "shape that you want."
    )


def _labels(array: Any, path: Path) -> list[str]:
    if array.dtype.kind in "US" and array.size == len(array):
        return [str(label) for label in array.astype(str).ravel()]
    if array.dtype.kind not in "fiub" or array.ndim > 2 or (array % 1).any():
        raise PocketError(f"The labels in {path} must be one class number or name per sample.")
    if array.size > len(array):
        if not (np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all()):
            raise PocketError(
                f"The labels in {path} give some samples several classes or none (multi-hot), "
                "and top-1 needs exactly one. Save a class number or a one-hot row per sample."
            )
        array = array.argmax(1)
    return [str(int(number)) for number in array.ravel()]


def read_arrays(
    path: Path, binding: Binding, classes: Classes | None, label_column: Column | None
) -> Dataset:
    try:
        arrays, keys = _arrays(path, binding, classes is not None)
    except (ValueError, EOFError, BadZipFile) as error:
        raise PocketError(f"Cannot read {path} as arrays of numbers: {error}") from error
    asked = [name for name, key in keys.items() if label_column in (name, key)]
    names = binding.select([name for name in keys if name not in asked], str(path))
    inputs = [arrays[keys[name]] for name in names]
    sizes = {len(array) if array.ndim else 0 for array in inputs}
    if len(sizes) != 1 or 0 in sizes or any(array.dtype.kind not in "fiub" for array in inputs):
        shapes = {keys[name]: arrays[keys[name]].shape for name in names}
        raise PocketError(
            f"{path} must hold one array of numbers per model input, each with a row per sample. "
            f"It holds {shapes}."
        )
    inputs, (size,) = _shaped(inputs, binding, path), sizes
    if classes:  # Evaluation reads its samples last of all, which is late for a refusal.
        binding.typed([as_tensor(np.array([a.min(), a.max()])) for a in inputs], str(path))

    def read(picked: Sequence[int]) -> Batch:
        return binding.typed([as_tensor(np.asarray(a[list(picked)])) for a in inputs], str(path))

    source = ", ".join(
        f"{keys[name]} {array.shape[1:]} as {taken}"
        for name, array, taken in zip(names, inputs, binding.names, strict=False)
    )
    dataset = Dataset(size, read, f"{size:,} samples ({source}), {first_values(read([0]))}")
    if classes is None:
        return dataset
    asked = asked or [name for name in keys if name.lower() in LABEL_KEYS and name not in names]
    if len(asked) != 1 or arrays[keys[asked[0]]].shape[:1] != (size,):
        raise PocketError(
            f"{path} needs one array with a label per sample, named 'y' or by --label-column. "
            f"It holds {listed(list(arrays))}."
        )
    return replace(dataset, labelling=classes.labelling(_labels(arrays[keys[asked[0]]], path)))
