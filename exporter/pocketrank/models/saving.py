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
from pocketbench.scratch import replacing
from pocketrank.models import hubs, relations, structure
from pocketrank.models.from_graph import as_layers

FORMAT_VERSION = 1
_KEY = "pocketrank"


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    """All at once, so that a crash leaves the old file or the new one. Raises `OSError`."""
    metadata = {_KEY: json.dumps({"format_version": FORMAT_VERSION, **header})}
    # Copies, because safetensors refuses tensors that share memory.
    owned = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode
        try:
            save_file(owned, draft, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        draft.chmod(usual_mode)  # safetensors makes its files private.


def header_of(path: Path) -> dict[str, Any] | None:
    """None for any file that `save` did not write."""
    with (
        suppress(OSError, SafetensorError, ValueError, KeyError, TypeError),
        safe_open(path, "pt") as file,
    ):
        return dict(json.loads((file.metadata() or {})[_KEY]))
    return None


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            is_newer = header["format_version"] > FORMAT_VERSION
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, ValueError, TypeError) as error:
        raise PocketError(f"Cannot read {path} as a saved model: {error}") from error
    except KeyError:
        raise PocketError(f"{path} was not written by pocketrank.save.") from None
    if is_newer:
        raise PocketError(
            f"{path} has format version {header['format_version']}, and this pocketrank reads up "
            f"to {FORMAT_VERSION}. Upgrade pocketrank."
        )
    return tensors, header


def save(model: nn.Module, path: str | os.PathLike[str], source: str | None = None) -> None:
    """`source` is the `timm:NAME` or `hf:NAME` that `load` may rebuild the dense model from."""
    is_public = source is not None and hubs.is_public_name(source)
    header = {
        "source": source if is_public else None,
        # It stands in for a folder's path, which would tell of this computer.
        "hf_config": None if is_public else hubs.hf_settings(model, source or ""),
        "whole": structure.describe(model),
        "layers": structure.describe_replaceable(model),
        "training": model.training,
        "relations": relations.describe(model),
    }
    try:
        write_tensors(Path(path), model.state_dict(), header)
    except OSError as error:
        raise PocketError(f"Cannot write {path}: {error.strerror or error}") from error


def dense_model(header: dict[str, Any]) -> hubs.Built | None:
    """The hub's architecture that a saved model was made from. No other source is followed."""
    hub, _, name = str(header.get("source")).partition(":")
    if header.get("hf_config"):
        return hubs.hf_model_like(header["hf_config"])
    if hub == "timm":
        return hubs.timm_model(name, pretrained=False), None
    return hubs.hf_model(name, has_weights=True) if hub == "hf" else None


def _skeleton(path: Path, header: dict[str, Any], model: nn.Module | None) -> nn.Module:
    if model is None and header["whole"]:
        return structure.build(header["whole"])
    if model is not None:
        model = as_layers(copy.deepcopy(model))
    elif built := dense_model(header):
        model = built[0]
    else:
        raise PocketError(
            f"{path} holds a model with a class of its own, and code is never saved. Pass the "
            "dense model, with any weights: pocketrank.load(path, model)."
        )
    return structure.replace(model, header["layers"])


def _require_backed(path: Path, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """A few bytes of a header could otherwise ask for all the memory there is."""
    with torch.device("meta"):
        described = [header["whole"]] if header["whole"] else []
        for layers in (described, header["layers"].values()):
            state = nn.ModuleList(map(structure.build, layers)).state_dict()
            if sum(map(torch.numel, state.values())) > sum(map(torch.numel, tensors.values())):
                raise PocketError(f"{path} is damaged: it describes more weights than it holds.")


def load(path: str | os.PathLike[str], model: nn.Module | None = None) -> nn.Module:
    """The saved model, on the CPU. `model` gives the architecture, and is left as it is."""
    tensors, header = read_tensors(Path(path))
    try:
        with torch.random.fork_rng(devices=[]):
            _require_backed(Path(path), header, tensors)
            loaded = _skeleton(Path(path), header, model).cpu()
        if "relations" in header:
            relations.restore_sharing(loaded, header["relations"])
        for name, tensor in loaded.state_dict(keep_vars=True).items():
            if name in tensors:
                if not tensors[name].is_floating_point():
                    tensor.requires_grad_(False)
                tensor.data = tensor.data.to(tensors[name].dtype)
        loaded.load_state_dict(tensors)
        loaded.train(header["training"])
        if "relations" in header:
            relations.restore_modes(loaded, header["relations"], header["training"])
    except (RuntimeError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise PocketError(
            f"{path} does not fit this model: {cause}. Pass the model that it was made from."
        ) from error
    return loaded
