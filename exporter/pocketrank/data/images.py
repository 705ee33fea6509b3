"""A folder of images, flat or with a folder per class."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from pocketbench.errors import PocketError
from pocketrank.data.dataset import Batch, Dataset, shuffled
from pocketrank.data.folders import files_in, folder_labelling
from pocketrank.data.labels import Classes
from pocketrank.data.summary import excerpt, listed

Preprocess = Callable[[Image.Image], Tensor]

_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
# Pillow would hand EPS to Ghostscript, and knows some formats only by their header.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")
# What white may be in each of Pillow's deep modes. Its own conversion clips them all at 255.
_WHITES = {"F": (1, 255), "I": (255, 65535), "I;16": (65535,)}
# Resampling leaves values a little out of range. An image far darker than white has another scale.
_OVERSHOOT, _DARKEST = 0.1, 1 / 16


def _in_8_bits(image: Image.Image, path: Path) -> Image.Image:
    if (whites := _WHITES.get(image.mode[:4])) is None:
        return image
    values = np.asarray(image, np.float64)
    low, high = values.min(), values.max()
    for white in whites:
        is_in_range = low >= -_OVERSHOOT * white and high <= (1 + _OVERSHOOT) * white
        if is_in_range and (high >= _DARKEST * white or high == 0 or white == 1):
            return Image.fromarray((values * 255 / white).round().clip(0, 255).astype(np.uint8))
    raise PocketError(
        f"{path} has values from {low:g} to {high:g}, and does not say which value is white. "
        "Save it with 8 bits, or give the model's inputs as an .npy file."
    )


def open_upright(path: Path) -> Image.Image:
    """As a viewer shows it: rotated by its EXIF tag, 8-bit RGB, transparency on white."""
    with Image.open(path, formats=_FORMATS) as stored:
        image = _in_8_bits(ImageOps.exif_transpose(stored), path)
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
    _in_8_bits(image, path)  # A refusal should come before the slow work.
    return True


def read_images(
    folder: Path, preprocess: Preprocess, classes: Classes | None, most: int
) -> Dataset:
    """With `classes`, all images and their labels. Without, at most `most`, drawn at random."""
    files = files_in(folder)
    paths: list[Path] = []
    strays: list[Path] = []
    for number in shuffled(len(files)):
        if classes or len(paths) < most:
            (paths if _is_image(files[number]) else strays).append(files[number])
    paths.sort()
    if not paths:
        raise PocketError(f"{folder} holds no readable image ({', '.join(_FORMATS)}).")

    def read(picked: Sequence[int]) -> Batch:
        first = preprocess(open_upright(paths[picked[0]]))
        images = first.expand(len(picked), *first.shape).clone()
        for row, number in enumerate(picked[1:], start=1):
            image = preprocess(open_upright(paths[number]))
            if image.shape != first.shape:
                raise PocketError(
                    f"The model's `preprocess` gives shapes {tuple(first.shape)} and "
                    f"{tuple(image.shape)}. Make it resize or crop every image to one size."
                )
            images[row] = image
        return (images,)

    description, notes = f"{len(paths):,} images", []
    if len(paths) + len(strays) < len(files):
        description += f" drawn from {len(files):,} files"
    if strays:
        names = listed([path.name for path in sorted(strays)], 3)
        description += f" (skipping {len(strays):,} other files: {names})"
        notes.append(f"Skipped {len(strays)} files that are no readable image.")
    description += f", the first {excerpt(paths[0].relative_to(folder).as_posix())}"
    labelling = folder_labelling(folder, paths, classes) if classes else None
    return Dataset(len(paths), read, description, labelling, notes, from_images=True)
