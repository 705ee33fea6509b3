"""What a state dict forgets: shared layers, tied weights, and what is frozen."""

import copy
from collections.abc import Iterable
from itertools import chain
from typing import Any

from torch import Tensor, nn

Relations = dict[str, Any]


def _aliases(named: Iterable[tuple[str, object]]) -> dict[str, str]:
    """Each later name of a thing, with its first."""
    firsts: dict[int, str] = {}
    pairs = ((name, firsts.setdefault(id(thing), name)) for name, thing in named)
    return {name: first for name, first in pairs if name != first}


def _modules(model: nn.Module) -> dict[str, nn.Module]:
    return dict(model.named_modules(remove_duplicate=False))


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    kinds = (model.named_parameters, model.named_buffers)
    return dict(chain.from_iterable(named(remove_duplicate=False) for named in kinds))


def describe(model: nn.Module) -> Relations:
    modules, tensors = _modules(model), _tensors(model)
    return {
        "shared": _aliases(modules.items()),
        "tied": _aliases(tensors.items()),
        "frozen": [name for name, weight in model.named_parameters() if not weight.requires_grad],
        "other_mode": [name for name, part in modules.items() if part.training != model.training],
    }


def _set_tensor(model: nn.Module, name: str, tensor: Tensor) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(owner), attribute, tensor)


def restore_sharing(model: nn.Module, relations: Relations) -> None:
    """What `model` shares and the saved one did not is split, or one value would win."""
    for name, first in _aliases(_modules(model).items()).items():
        part = model.get_submodule(name)
        if name not in relations["shared"] and part is model.get_submodule(first):
            model.set_submodule(name, copy.deepcopy(part))
    for name, first in relations["shared"].items():
        model.set_submodule(name, model.get_submodule(first))
    tensors = _tensors(model)
    for name in _aliases(tensors.items()).keys() - relations["tied"].keys():
        tensors[name] = copy.deepcopy(tensors[name])
        _set_tensor(model, name, tensors[name])
    for name, first in relations["tied"].items():
        if name in tensors and first in tensors:
            _set_tensor(model, name, tensors[first])


def restore_modes(model: nn.Module, relations: Relations, training: bool) -> None:
    frozen, other_mode = set(relations["frozen"]), set(relations["other_mode"])
    for name, weight in model.named_parameters():
        weight.requires_grad_(name not in frozen and weight.is_floating_point())
    for name, part in model.named_modules():
        part.training = training != (name in other_mode)
