"""Keeps the finished parts of a compression, so that the same call resumes where it stopped."""

import hashlib
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from pocketbench.cache import OWN_PREFIX, cache_folder
from pocketbench.errors import PocketError
from pocketrank import structure
from pocketrank.compression.network import Layers
from pocketrank.saving import read_tensors, write_tensors
from pocketrank.version import __version__

_KEPT_SECONDS = 14 * 24 * 3600


class Checkpoint:
    """A folder in the cache, named by everything that the result depends on."""

    def __init__(self, settings: object, tensors: Iterable[Tensor]) -> None:
        digest = hashlib.sha256(repr((__version__, settings)).encode())
        for tensor in tensors:
            digest.update(
                tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data
            )
        root = cache_folder("compress")
        self.folder = root / f"{OWN_PREFIX}{digest.hexdigest()[:32]}"
        for folder in root.glob(f"{OWN_PREFIX}*"):
            with suppress(OSError):
                if folder.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    shutil.rmtree(folder)

    def put(self, key: str, facts: Any = None, layers: Layers | None = None) -> None:
        layers = layers or {}
        described = {name: structure.describe(layer) for name, layer in layers.items()}
        state = nn.ModuleList(layers.values()).state_dict()
        write_tensors(self.folder / key, state, {"facts": facts, "layers": described})

    def get(self, key: str, device: torch.device) -> tuple[Any, dict[str, nn.Module]] | None:
        """None if that part was not finished, or is damaged."""
        try:
            state, header = read_tensors(self.folder / key)
        except PocketError:
            return None
        with torch.device("meta"):
            layers = {name: structure.build(layer) for name, layer in header["layers"].items()}
        together = nn.ModuleList(layers.values())
        together.load_state_dict(state, assign=True)
        together.to(device).requires_grad_(False).eval()
        return header["facts"], layers

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
