"""Example inputs from `--input`: a shape with an optional dtype, or an `.npy` file."""

import re
from math import prod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pocketbench.errors import PocketError

DTYPES = {
    **dict.fromkeys(("float32", "float", "fp32", "f32"), torch.float32),
    **dict.fromkeys(("int64", "long", "i64"), torch.int64),
    **dict.fromkeys(("int32", "int", "i32"), torch.int32),
    "uint8": torch.uint8,
    "bool": torch.bool,
}
MAX_ELEMENTS = 2**28
SHAPE = re.compile(r"[\[(]?\s*(\d+(?:\s*[x\u00d7,*\s]\s*\d+)*)\s*,?\s*[\])]?")


def _from_file(path: Path) -> Tensor:
    try:
        array = np.load(path)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except (OSError, ValueError, TypeError, EOFError, AttributeError) as error:
        raise PocketError(f"Cannot read {path} as one array from numpy.save: {error}") from error


def parse_input(text: str, seed: int = 0) -> Tensor:
    if text.lower().endswith(".npy"):
        return _from_file(Path(text).expanduser())
    shape_text, _, dtype_text = text.lower().partition(":")
    match = SHAPE.fullmatch(shape_text.strip())
    shape = [int(size) for size in re.findall(r"\d+", match[1])] if match else [0]
    if not 0 < prod(shape) <= MAX_ELEMENTS:
        raise PocketError(
            f"{text!r} is not an input. Give a shape of 1 to {MAX_ELEMENTS:,} elements, such as "
            "1x3x224x224 or 1x128:int64, or an .npy file."
        )
    dtype = DTYPES.get(dtype_text.strip().removeprefix("torch.") or "float32")
    if dtype is None:
        raise PocketError(
            f"{text!r} has an unknown dtype. Use float32, int64, int32, uint8 or bool."
        )
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point:
        return torch.randn(shape, generator=generator)
    # 0 and 1 are valid as token ids and as a mask, which should not hide everything.
    values = torch.randint(256 if dtype == torch.uint8 else 2, shape, generator=generator)
    values.view(-1)[0] = 1
    return values.to(dtype)
