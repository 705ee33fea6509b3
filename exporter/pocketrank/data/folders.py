"""The files in a folder, and the classes that its subfolders stand for."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pocketbench.errors import PocketError
from pocketrank.data.labels import LABELS_ADVICE, Classes, Labelling
from pocketrank.data.summary import listed

MAX_FILES = 2_000_000
_SPLIT = re.compile(
    r"(?:\w+[_ -])?(?:(val|valid|validation|dev|eval)|(test|testing)|(train|training))"
    r"(?:[_ -]?(?:set|data|images|\d+))?",
    re.IGNORECASE,
)


def files_in(folder: Path) -> list[Path]:
    """Hidden files and folders are no data: macOS leaves a `._` twin beside every file."""
    found: list[Path] = []
    seen, pending = {folder.resolve()}, [folder]
    while pending:
        for entry in pending.pop().iterdir():
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_file():
                found.append(entry)
            elif entry.is_dir() and entry.resolve() not in seen:
                seen.add(entry.resolve())
                pending.append(entry)
        if len(found) > MAX_FILES:
            raise PocketError(f"{folder} holds over {MAX_FILES:,} files. Choose a smaller folder.")
    return sorted(found)


def _require_classes(root: Path, places: set[tuple[str, ...]]) -> None:
    """`places` are the folders below `root`, and the first part of each is to be a class."""
    names = sorted({place[0] for place in places})
    nested = {place[0] for place in places if len(place) > 1}
    splits = {name: match.lastindex for name in names if (match := _SPLIT.fullmatch(name))}
    # "train" and "bullet_train" may be classes, so a name alone does not settle it.
    if len(splits) == len(names) or (splits.keys() & nested and len(names) - len(splits) < 2):
        best = min(splits, key=lambda name: (name not in nested, splits[name]))
        advice = f"Give --eval {root / best}" + ", with a folder per class" * (best not in nested)
        raise PocketError(f"{root} holds the parts {listed(names)}, not classes. {advice}.")
    inner = Counter(place[1] for place in places if len(place) > 1)
    if sum(count > 1 for count in inner.values()) > 1 and not all(map(str.isdecimal, names)):
        raise PocketError(
            f"The classes in {root} could be {listed(names, 3)} or {listed(sorted(inner), 3)}. "
            f"Give --eval one of its folders, such as {root / names[0]}, or give {LABELS_ADVICE}."
        )


def folder_labelling(folder: Path, paths: Sequence[Path], classes: Classes) -> Labelling:
    """The classes are the first level of folders at which the images differ, or else the last."""
    places = [path.relative_to(folder).parts[:-1] for path in paths]
    while len({place[:1] for place in places}) == 1 and all(len(place) > 1 for place in places):
        folder, places = folder / places[0][0], [place[1:] for place in places]
    if () in places:
        path = paths[places.index(())]
        raise PocketError(f"{path} has no label. Put each image in a folder for its class.")
    labels = [place[0] for place in places]
    if len(classes.named(sorted(set(labels)))) < len(set(labels)):
        _require_classes(folder, {place[:2] for place in places})
    return classes.labelling(labels, may_sort=True)
