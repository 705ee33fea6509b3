"""From the labels in a user's files to the model's class numbers."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from pocketbench.errors import PocketError

# For each class, every name that it goes by.
ClassNames = Sequence[Sequence[str]]


def _plain(name: str) -> str:
    return name.strip().casefold().replace("_", " ")


def class_numbers(labels: Sequence[str], names: ClassNames, sorted_as: int | None = None) -> Tensor:
    """Labels are class numbers or the model's class names.

    Other names count in alphabetical order, as in torchvision's ImageFolder, but only if there are
    exactly `sorted_as` of them.
    """
    distinct = sorted(set(labels))
    owners: dict[str, set[int]] = {}
    for number, aliases in enumerate(names):
        for alias in aliases:
            owners.setdefault(_plain(alias), set()).add(number)
    numbers = {}
    for label in distinct:
        if len(found := owners.get(_plain(label), set())) == 1:
            (numbers[label],) = found
        else:
            with suppress(ValueError):
                if "_" not in label and float(label).is_integer() and abs(float(label)) < 2**31:
                    numbers[label] = int(float(label))
    if unknown := [label for label in distinct if label not in numbers]:
        if len(distinct) != sorted_as:
            examples = ", ".join(aliases[0] for aliases in names[:3])
            raise PocketError(
                f"The label {unknown[0]!r} names no single class of the model. Use class numbers "
                "from 0" + (f", or the model's own names ({examples}, ...)." if names else ".")
            )
        numbers = {label: number for number, label in enumerate(distinct)}
    return torch.tensor([numbers[label] for label in labels])
