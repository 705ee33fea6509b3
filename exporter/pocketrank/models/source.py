"""Resolves the command line's MODEL, in any of its `FORMS`."""

import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from pocketbench.errors import PocketError
from pocketbench.manifest import ImageClassifier
from pocketrank.graph.reference import Arguments, Inputs, first_line
from pocketrank.memory import bytes_as_fp32, require_bytes_within_limit
from pocketrank.models import hubs, saving
from pocketrank.models.inputs import parse_input
from pocketrank.models.sizes import require_small_program, require_small_saved_model
from pocketrank.models.weights import load_weights

FORMS = "file.py:name, package.module:name, FILE.pt2, FILE.safetensors, timm:NAME or hf:NAME"


@dataclass(frozen=True)
class Source:
    model: nn.Module
    inputs: Inputs | None
    image_classifier: ImageClassifier | None = None

    def require_inputs(self) -> Inputs:
        if self.inputs is None:
            raise PocketError("Give the model's input shape, as in --input 1x3x224x224.")
        return self.inputs


def _existing(text: str) -> Path:
    path = Path(text).expanduser()
    if not path.is_file():
        raise PocketError(f"{path} does not exist. MODEL is {FORMS}.")
    return path


def _import(location: str) -> ModuleType:
    if not location.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(location)
    path = _existing(location).resolve()
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"user_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_code(location: str, name: str) -> tuple[nn.Module, Any]:
    found = attrgetter(name)(_import(location))
    if callable(found) and not isinstance(found, nn.Module):
        found = found()
    model, inputs = found if isinstance(found, tuple) and len(found) == 2 else (found, None)
    if not isinstance(model, nn.Module):
        raise PocketError(
            f"{name} must be or return a torch.nn.Module, not {type(model).__name__}."
        )
    return model, inputs


def _from_saved(path: Path) -> tuple[nn.Module, Any]:
    header = saving.header_of(path) or {}
    require_small_saved_model(path)
    if header.get("whole"):
        return saving.load(path), None
    if not (built := saving.dense_model(header)):
        raise PocketError(
            f"{path} holds no code, and none that it names is run. "
            f"Name the model, and add --weights {path}."
        )
    return saving.load(path, built[0]), built[1]


def _resolve(spec: str, has_weights: bool) -> tuple[nn.Module, Any]:
    if spec.startswith("timm:"):
        return hubs.timm_model(spec.removeprefix("timm:"), pretrained=not has_weights), None
    if spec.startswith("hf:"):
        return hubs.hf_model(spec.removeprefix("hf:"), has_weights)
    if spec.lower().endswith(".safetensors"):
        return _from_saved(_existing(spec))
    if spec.lower().endswith(".pt2"):
        require_small_program(_existing(spec))
        program = torch.export.load(_existing(spec))
        arguments, options = program.example_inputs or (None, None)
        return program.module(), Arguments(arguments or (), options) if options else arguments
    location, _, name = spec.rpartition(":")
    if not location or not name:
        raise PocketError(f"Cannot tell which model {spec!r} means. MODEL is {FORMS}.")
    return _from_code(location, name)


def load_source(spec: str, inputs: Sequence[str] = (), weights: Path | None = None) -> Source:
    given = tuple(parse_input(text, seed) for seed, text in enumerate(inputs))
    try:
        model, known = _resolve(spec, weights is not None)
    except PocketError:
        raise
    except Exception as error:
        raise PocketError(
            f"Cannot load {spec}: {type(error).__name__}: {first_line(error)}"
        ) from error
    if weights and saving.header_of(weights):
        require_small_saved_model(weights)
        model = saving.load(weights, model)
    elif weights:
        require_bytes_within_limit(bytes_as_fp32(model))
        is_wrapped = isinstance(model, hubs.TextModel | hubs.VisionModel)
        load_weights(model.get_submodule("model") if is_wrapped else model, weights)
    classifier = hubs.timm_classifier(model)
    if classifier:
        shape = (1, len(classifier.mean), classifier.height, classifier.width)
        known = (parse_input("x".join(map(str, shape))),) if known is None else known
        if given and given[0].dim() == 4:
            classifier.height, classifier.width = given[0].shape[2:]
    return Source(model, given or known, classifier)
