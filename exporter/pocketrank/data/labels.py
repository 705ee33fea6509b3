"""From the labels in a user's files to the model's class numbers."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from pocketbench.errors import PocketError
from pocketrank.data.options import Labels
from pocketrank.data.rows import lines_of, read_text
from pocketrank.data.summary import excerpt, listed

# For each class, every name that it goes by.
ClassNames = Sequence[Sequence[str]]

LABELS_ADVICE = "--labels, a file with one class name per line in the order of the model's scores"
_CLASS_NUMBER = re.compile(r"[-+]?\d{1,9}(\.\d*)?(e[-+]?0?\d)?")
_SHOWN = 12


def _number(label: str) -> int | None:
    """Also as `numpy.savetxt` or a spreadsheet spells it: 1.0e+00 or 1,00."""
    label = label.strip().lower().replace(",", ".")
    is_whole = _CLASS_NUMBER.fullmatch(label) and float(label).is_integer()
    return int(float(label)) if is_whole else None


def _plain(name: str) -> str:
    if (number := _number(name)) is not None:
        return str(number)
    # macOS stores the accents in a folder's name as letters of their own.
    return normalize("NFKC", name).strip().casefold().replace("_", " ")


def _aliases(line: str, number: int) -> list[str]:
    """Lists often put the class number or a WordNet id first, and synonyms after commas."""
    prefixed = re.fullmatch(rf"(?:{number}|(n\d{{8}}))[\s:,]+(.+)", line)
    name = prefixed[2] if prefixed else line
    return [line, name, *name.split(", "), *filter(None, [prefixed and prefixed[1]])]


def listed_names(labels: Labels, count: int) -> ClassNames:
    """The names that `--labels` gives to a model with `count` scores."""
    if isinstance(labels, str | os.PathLike):
        if not (path := Path(labels).expanduser()).is_file():
            raise PocketError(f"{path} is no file. Give {LABELS_ADVICE}.")
        labels = [row.cells[0] for row in lines_of(read_text(path))]
    if len(labels) != count:
        raise PocketError(
            f"--labels lists {len(labels)} classes, but the model has {count} scores. "
            "Write one class name per line, and nothing else."
        )
    return [_aliases(str(name), number) for number, name in enumerate(labels)]


@dataclass(frozen=True)
class Labelling:
    """Each sample's label, and the class number that each label stands for."""

    labels: Sequence[str]
    classes: dict[str, int]
    is_guessed: bool

    @property
    def numbers(self) -> list[int]:
        return [self.classes[label] for label in self.labels]

    def __str__(self) -> str:
        ordered = sorted(self.classes, key=self.classes.__getitem__)
        shown = [f"{self.classes[label]}={excerpt(label)}" for label in ordered[:_SHOWN]]
        how = "in a guessed order that --labels can set" if self.is_guessed else "by name"
        more = ", ..." * (len(ordered) > _SHOWN)
        return f"{len(ordered):,} classes, {how}: {', '.join(shown)}{more}"


@dataclass(frozen=True)
class Classes:
    """The model's classes. Their names `are_listed` by the user, or else are the model's own."""

    count: int
    names: ClassNames = ()
    are_listed: bool = False

    def named(self, labels: Sequence[str]) -> dict[str, int]:
        """The class of each label that is the name of exactly one."""
        exact: dict[str, set[int]] = {}
        loose: dict[str, set[int]] = {}
        for number, aliases in enumerate(self.names):
            exact.setdefault(aliases[0], set()).add(number)
            for alias in aliases:
                loose.setdefault(_plain(alias), set()).add(number)
        found = {x: exact.get(x) or loose.get(_plain(x), set()) for x in labels}
        return {label: min(numbers) for label, numbers in found.items() if len(numbers) == 1}

    def labelling(self, labels: Sequence[str], may_sort: bool = False) -> Labelling:
        """Labels are class names, or else class numbers.

        If they `may_sort`, one label for each class counts in alphabetical order, as in
        torchvision's ImageFolder.
        """
        distinct = sorted(set(labels))
        named = self.named(distinct)
        if len(named) == len(distinct):
            return Labelling(labels, named, is_guessed=False)
        numbers = {x: number for x in distinct if (number := _number(x)) is not None}
        is_mixed = self.are_listed and not named.keys().isdisjoint(numbers)
        if len(classes := named | numbers) == len(distinct) and not is_mixed:
            low, high = min(classes.values()), max(classes.values())
            if low < 0 or high >= self.count:
                raise PocketError(
                    f"The labels go from {low} to {high}, but the model's classes are 0 to "
                    f"{self.count - 1}. Renumber them, or give {LABELS_ADVICE}."
                )
            return Labelling(labels, classes, is_guessed=not self.are_listed)
        classes = {label: number for number, label in enumerate(distinct)}
        could_sort = may_sort and not self.are_listed and len(distinct) == self.count
        if could_sort and named.items() <= classes.items():
            return Labelling(labels, classes, is_guessed=True)
        unknown = min((x for x in distinct if x not in named), key=numbers.__contains__)
        known = f" ({listed([aliases[0] for aliases in self.names], 3)})" * bool(self.names)
        raise PocketError(
            f"The label {excerpt(unknown)} names no single class of the model{known}. "
            + ("List it once in --labels." if self.are_listed else f"Give {LABELS_ADVICE}.")
        )
