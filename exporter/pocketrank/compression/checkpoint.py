"""Keeps the finished parts of a compression, so that the same call resumes where it stopped."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from pocketbench.cache import OWN_PREFIX, cache_folder, writing_to_cache
from pocketbench.errors import PocketError
from pocketrank.compression.model_graph import Layers
from pocketrank.models import structure
from pocketrank.models.saving import read_tensors, write_tensors
from pocketrank.version import __version__

_KEPT_SECONDS = 14 * 24 * 3600


def digest_of(facts: object, tensors: Iterable[Tensor] = ()) -> str:
    digest = hashlib.sha256(repr(facts).encode())
    for tensor in tensors:
        digest.update(repr((tensor.shape, tensor.dtype)).encode())
        flat = tensor.detach().cpu().to_dense().reshape(-1).contiguous()
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


class Checkpoint:
    """A folder in the cache, named by everything that the result depends on."""

    def __init__(self, settings: object, tensors: Iterable[Tensor]) -> None:
        root, versions = cache_folder("compress"), (__version__, str(torch.__version__))
        self.folder = root / f"{OWN_PREFIX}{digest_of((versions, settings), tensors)}"
        for folder in root.glob(f"{OWN_PREFIX}*"):
            with suppress(OSError):
                if folder.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    shutil.rmtree(folder)
        # Later parts build on earlier ones, so one that is damaged spoils them all.
        if not all(self._read(path.name) for path in self.folder.glob("[!.]*")):
            self.discard()

    def _seal(self, key: str, state: dict[str, Tensor], header: dict[str, Any]) -> str:
        names = sorted(state)
        facts = json.dumps([self.folder.name, key, names, header["facts"], header["layers"]])
        return digest_of(facts, (state[name] for name in names))

    def _read(self, key: str) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        with suppress(PocketError, KeyError):
            state, header = read_tensors(self.folder / key)
            if header["seal"] == self._seal(key, state, header):
                return state, header
        return None

    def put(self, key: str, facts: Any = None, layers: Layers | None = None) -> None:
        layers = layers or {}
        described = {name: structure.describe(layer) for name, layer in layers.items()}
        state = nn.ModuleList(layers.values()).state_dict()
        header = {"facts": facts, "layers": described}
        with writing_to_cache():
            write_tensors(
                self.folder / key, state, header | {"seal": self._seal(key, state, header)}
            )

    def get(self, key: str, device: torch.device) -> tuple[Any, dict[str, nn.Module]] | None:
        """None if that part was not finished, or is damaged."""
        if not (stored := self._read(key)):
            return None
        state, header = stored
        with torch.device("meta"):
            layers = {name: structure.build(layer) for name, layer in header["layers"].items()}
        together = nn.ModuleList(layers.values())
        together.load_state_dict(state, assign=True)
        together.to(device).requires_grad_(False).eval()
        return header["facts"], layers

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
