"""Chooses a reader by what the user gave."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from pocketbench.errors import PocketError
from pocketrank.data.arrays import read_arrays
from pocketrank.data.dataset import MAX_CALIBRATION_SAMPLES, Batch, Dataset, from_batches
from pocketrank.data.images import read_images
from pocketrank.data.labels import class_numbers
from pocketrank.data.preprocessing import class_names, image_preprocessing, tokenizer
from pocketrank.data.text import read_texts

Data = str | os.PathLike[str] | Dataset | Iterable[Any]


def read_data(
    data: Data, model: nn.Module, example: Batch | None = None, classes: int | None = None
) -> Dataset:
    """Labels are read only if `classes`, the model's number of them, is given."""
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, str | os.PathLike):
        return from_batches(data, model)
    path, labelled = Path(data).expanduser(), classes is not None
    if not path.exists():
        raise PocketError(f"{path} does not exist.")
    if path.is_dir():
        preprocess = image_preprocessing(model, example)
        if not labelled:
            return read_images(path, preprocess, most=MAX_CALIBRATION_SAMPLES)
        dataset = read_images(path, preprocess, class_names(model), classes)
    elif path.suffix.lower() in (".npy", ".npz"):
        dataset = read_arrays(path, example, labelled)
    elif path.suffix.lower() in (".txt", ".csv", ".tsv"):
        table, tokenize = read_texts(path, labelled), tokenizer(model, example)
        dataset = Dataset(
            len(table.texts),
            lambda picked: tokenize([table.texts[number] for number in picked]),
            class_numbers(table.labels, class_names(model)) if table.labels else None,
        )
    else:
        raise PocketError(
            f"Cannot read {path}. Give a folder of images (unpack an archive first), an .npy or "
            ".npz file, or a .txt, .csv or .tsv file."
        )
    labels = dataset.labels
    if classes and labels is not None and not 0 <= labels.min() <= labels.max() < classes:
        raise PocketError(
            f"{path} has labels from {labels.min()} to {labels.max()}, but the model's classes "
            f"are 0 to {classes - 1}. Renumber them."
        )
    return dataset
