"""A folder of images, flat or with a folder per class."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from pocketbench.errors import PocketError
from pocketrank.data.dataset import Batch, Dataset
from pocketrank.data.labels import ClassNames, class_numbers

Preprocess = Callable[[Image.Image], Tensor]

MAX_FILES = 2_000_000
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
# Pillow would hand EPS to Ghostscript, and knows some formats only by their header.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")


def open_upright(path: Path) -> Image.Image:
    """As a viewer shows it: rotated by its EXIF tag, 8-bit RGB, transparency on white."""
    with Image.open(path, formats=_FORMATS) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits instead of scaling.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "F" and np.asarray(image).max() <= 1:
        image = image.point(lambda value: value * 255)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _is_image(path: Path) -> bool:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            image.draft("L", (1, 1))  # Decodes a JPEG at an eighth of its size.
            image.load()
    except _UNREADABLE:
        return False
    return True


def _files(folder: Path) -> list[Path]:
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


def _class_folders(folder: Path, paths: Sequence[Path]) -> list[str]:
    """The first level of folders at which the images differ, or else the last."""
    places = [path.relative_to(folder).parts[:-1] for path in paths]
    depth = 0
    while len({place[: depth + 1] for place in places}) == 1 and all(
        len(place) > depth + 1 for place in places
    ):
        depth += 1
    for path, place in zip(paths, places, strict=True):
        if len(place) <= depth:
            raise PocketError(f"{path} has no label. Put each image in a folder for its class.")
    return [place[depth] for place in places]


def read_images(
    folder: Path,
    preprocess: Preprocess,
    classes: ClassNames | None = None,
    class_count: int | None = None,
    most: int = MAX_FILES,
) -> Dataset:
    """With `classes`, the folders' names are labels. At most `most` files, drawn at random."""
    files = _files(folder)
    order = torch.randperm(len(files), generator=torch.Generator().manual_seed(0)).tolist()
    paths: list[Path] = []
    strays: list[Path] = []
    for number in order:
        if len(paths) < most:
            (paths if _is_image(files[number]) else strays).append(files[number])
    paths.sort()
    if not paths:
        raise PocketError(f"{folder} holds no readable image ({', '.join(_FORMATS)}).")
    notes = []
    if strays:
        examples = ", ".join(path.name for path in sorted(strays)[:3])
        notes.append(
            f"Skipped {len(strays)} files in {folder} that are no readable image: {examples}"
        )

    def read(picked: Sequence[int]) -> Batch:
        first = preprocess(open_upright(paths[picked[0]]))
        images = first.expand(len(picked), *first.shape).clone()
        for row, number in enumerate(picked[1:], start=1):
            images[row] = preprocess(open_upright(paths[number]))
        return (images,)

    if classes is None:
        return Dataset(len(paths), read, notes=notes)
    labels = class_numbers(_class_folders(folder, paths), classes, sorted_as=class_count)
    return Dataset(len(paths), read, labels, notes)
