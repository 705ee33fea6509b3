"""Chooses a reader by what the user gave."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from pocketbench.errors import PocketError
from pocketbench.progress import Progress
from pocketrank.data.arrays import read_arrays
from pocketrank.data.batches import read_batches
from pocketrank.data.binding import Binding
from pocketrank.data.dataset import MAX_CALIBRATION_SAMPLES, Batch, Dataset
from pocketrank.data.images import read_images
from pocketrank.data.labels import Classes, listed_names
from pocketrank.data.options import NO_OPTIONS, ReadOptions
from pocketrank.data.preprocessing import class_names, image_preprocessing, tokenizer
from pocketrank.data.summary import Summary
from pocketrank.data.text import read_texts

Data = str | os.PathLike[str] | Dataset | Iterable[Any]


def _read_table(
    path: Path, model: nn.Module, binding: Binding, classes: Classes | None, options: ReadOptions
) -> Dataset:
    table, tokenize = read_texts(path, bool(classes), options), tokenizer(model, binding.example)

    def read(picked: Sequence[int]) -> Batch:
        sides = ([side[n] for n in picked] for side in (table.texts, table.pairs) if side)
        return binding.inputs_of(tokenize(*sides))

    labelling = classes.labelling(table.labels) if classes and table.labels else None
    return Dataset(len(table.texts), read, table.description, labelling)


def read_data(
    data: Data,
    model: nn.Module,
    example: Batch | Binding | None = None,
    classes: int | None = None,
    *,
    options: ReadOptions = NO_OPTIONS,
    most: int = MAX_CALIBRATION_SAMPLES,
    say: Progress = lambda _: None,
) -> Dataset:
    """Labels are read only if `classes`, the model's number of them, is given.

    Without them, a source that is costly to read may give as few as `most` samples.
    """
    if isinstance(data, Dataset):
        return data
    binding = example if isinstance(example, Binding) else Binding.of_model(model, example)
    known = None
    if classes and options.labels is not None:
        known = Classes(classes, listed_names(options.labels, classes), are_listed=True)
    elif classes:
        known = Classes(classes, class_names(model))
    if not isinstance(data, str | os.PathLike):
        if known:
            raise PocketError("Give the evaluation data as the path of a file or folder.")
        dataset = read_batches(data, binding, most)
    elif not (path := Path(data).expanduser()).exists():
        raise PocketError(f"{path} does not exist.")
    elif path.is_dir():
        dataset = read_images(path, image_preprocessing(model, binding.example), known, most)
    elif path.suffix.lower() in (".npy", ".npz"):
        dataset = read_arrays(path, binding, known, options.label_column)
    elif path.suffix.lower() in (".txt", ".csv", ".tsv"):
        dataset = _read_table(path, model, binding, known, options)
    else:
        raise PocketError(
            f"Cannot read {path}. Give a folder of images (unpack an archive first), an .npy or "
            ".npz file, or a .txt, .csv or .tsv file."
        )
    purpose, labels = ("evaluation", f"; {dataset.labelling}") if known else ("calibration", "")
    say(Summary(f"Read for {purpose}: {dataset.description}{labels}"))
    return dataset
