"""Refuses a file whose model is too large, from its table of contents alone."""

import json
import zipfile
from contextlib import suppress
from math import prod
from pathlib import Path

from safetensors import safe_open

from pocketrank.memory import require_bytes_within_limit
from pocketrank.models import saving


def require_small_saved_model(path: Path) -> None:
    # Only a file that records its tied weights, which it stores twice, can be counted.
    if relations := (saving.header_of(path) or {}).get("relations"):
        with safe_open(path, "pt") as file:
            parts = [file.get_slice(name) for name in {*file.keys()} - {*relations["tied"]}]
            floats = [part.get_shape() for part in parts if "F" in part.get_dtype()]
        require_bytes_within_limit(4 * sum(map(prod, floats)))


def require_small_program(path: Path) -> None:
    counts = {}
    # PyTorch's loader explains a damaged file, and a layout of another version is counted later.
    with suppress(zipfile.BadZipFile, KeyError, TypeError), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith("weights_config.json"):
                for entry in json.loads(archive.read(name))["config"].values():
                    if entry["is_param"]:
                        sizes = entry["tensor_meta"]["sizes"]
                        counts[entry["path_name"]] = prod(size["as_int"] for size in sizes)
    require_bytes_within_limit(4 * sum(counts.values()))
