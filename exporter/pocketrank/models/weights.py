"""Loads `--weights` into a model, from checkpoints as people save them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pocketbench.errors import PocketError

# Where training scripts put the weights, and what wrappers prepend to their names.
CONTAINERS = ("state_dict", "model_state_dict", "model", "net", "module")
PREFIXES = ("module.", "_orig_mod.", "model.")


def _read(path: Path) -> Any:
    if not path.is_file():
        raise PocketError(f"The weights file {path} does not exist.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise PocketError(
            f"{path} is damaged, or holds objects that only running its code could rebuild. "
            "Save it again with torch.save(model.state_dict(), path), or as .safetensors."
        ) from error


def _sample(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def load_weights(model: nn.Module, path: Path) -> None:
    state = _read(path)
    while isinstance(state, Mapping) and (
        inner := [state[key] for key in CONTAINERS if isinstance(state.get(key), Mapping)]
    ):
        state = inner[0]
    if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
        raise PocketError(f"{path} holds no state dict. Save model.state_dict().")
    expected = model.state_dict(keep_vars=True)
    for prefix in PREFIXES * 2:
        if not state.keys() & expected.keys():
            state = {name.removeprefix(prefix): value for name, value in state.items()}
    # safetensors stores a tied weight under one of its names only.
    supplied = {id(expected[name]) for name in state.keys() & expected.keys()}
    problems = {
        "lacks": [name for name, value in expected.items() if id(value) not in supplied],
        "has unknown": [name for name in state if name not in expected],
        "has the wrong shape for": [
            f"{name} ({list(value.shape)}, not {list(expected[name].shape)})"
            for name, value in state.items()
            if name in expected
            and isinstance(value, Tensor)
            and value.shape != expected[name].shape
        ],
    }
    if found := [f"{problem} {_sample(names)}" for problem, names in problems.items() if names]:
        raise PocketError(f"{path} is for another model: it {'; it '.join(found)}.")
    model.load_state_dict(state, strict=False)
