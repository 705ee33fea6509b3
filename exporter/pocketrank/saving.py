"""Saves a model's structure and weights in one safetensors file. Nothing is pickled."""

import copy
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from pocketbench.errors import PocketError
from pocketrank import hubs, structure
from pocketrank.capture.thaw import thawed

FORMAT_VERSION = 1
_KEY = "pocketrank"


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    """All at once, so that a crash leaves the old file or the new one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    metadata = {_KEY: json.dumps({"format_version": FORMAT_VERSION, **header})}
    # Copies, because safetensors refuses tensors that share memory.
    owned = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        usual_mode = draft.stat().st_mode
        save_file(owned, draft, metadata)
        draft.chmod(usual_mode)  # safetensors makes its files private.
        draft.replace(path)
    except (OSError, SafetensorError) as error:
        raise PocketError(f"Cannot write {path}: {error}") from error
    finally:
        if draft.exists():
            draft.unlink()


def header_of(path: Path) -> dict[str, Any] | None:
    """None for any file that `save` did not write."""
    with suppress(OSError, SafetensorError, ValueError, KeyError), safe_open(path, "pt") as file:
        return dict(json.loads((file.metadata() or {})[_KEY]))
    return None


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, ValueError) as error:
        raise PocketError(f"Cannot read {path} as a saved model: {error}") from error
    except KeyError:
        raise PocketError(f"{path} was not written by pocketrank.save.") from None
    if header["format_version"] > FORMAT_VERSION:
        raise PocketError(
            f"{path} has format version {header['format_version']}, and this pocketrank reads up "
            f"to {FORMAT_VERSION}. Upgrade pocketrank."
        )
    return tensors, header


def save(model: nn.Module, path: str | os.PathLike[str], source: str | None = None) -> None:
    """`source` is the `timm:NAME` or `hf:NAME` that `load` may rebuild the dense model from."""
    header = {
        "source": source if source and source.startswith(("timm:", "hf:")) else None,
        "whole": structure.describe(model),
        "layers": structure.describe_replaceable(model),
        "training": model.training,
    }
    write_tensors(Path(path), model.state_dict(), header)


def _skeleton(path: Path, header: dict[str, Any], model: nn.Module | None) -> nn.Module:
    if model is None and header["whole"]:
        return structure.build(header["whole"])
    if model is not None:
        model = thawed(copy.deepcopy(model))
    elif str(header["source"]).startswith(hubs.PREFIXES):
        hub, _, name = header["source"].partition(":")
        model = hubs.timm_model(name, pretrained=False) if hub == "timm" else hubs.hf_model(name)[0]
    else:
        raise PocketError(
            f"{path} holds a model with a class of its own, and code is never saved. Pass the "
            "dense model, with any weights: pocketrank.load(path, model)."
        )
    return structure.replace(model, header["layers"])


def load(path: str | os.PathLike[str], model: nn.Module | None = None) -> nn.Module:
    """The saved model, on the CPU. `model` gives the architecture, and is left as it is."""
    tensors, header = read_tensors(Path(path))
    try:
        with torch.random.fork_rng(devices=[]):
            loaded = _skeleton(Path(path), header, model).cpu()
        for name, tensor in loaded.state_dict(keep_vars=True).items():
            if name in tensors:
                tensor.data = tensor.data.to(tensors[name].dtype)
        loaded.load_state_dict(tensors)
    except (RuntimeError, AttributeError, KeyError, TypeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise PocketError(
            f"{path} does not fit this model: {cause}. Pass the model that it was made from."
        ) from error
    return loaded.train(header["training"])
