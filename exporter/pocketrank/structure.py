"""Modules as JSON: a class from a fixed list, and the arguments that construct it."""

import json
from collections import OrderedDict
from inspect import signature
from typing import Any

from torch import nn

import pocketrank.nn
from pocketbench.errors import PocketError
from pocketrank.nn import FactorizedLayer

Description = dict[str, Any]

_CLASSES: dict[str, type[nn.Module]] = {
    f"{package.__name__}.{name}": kind
    for package in (nn, pocketrank.nn)
    for name, kind in vars(package).items()
    if isinstance(kind, type) and issubclass(kind, nn.Module)
}
_NAMES = {kind: name for name, kind in _CLASSES.items()}
_UNSTORED = ("self", "args", "kwargs", "device", "dtype")


def _arguments(module: nn.Module) -> dict[str, Any]:
    if isinstance(module, FactorizedLayer):
        return module.config()
    # torch.nn keeps each constructor argument as an attribute of the same name.
    names = [name for name in signature(type(module).__init__).parameters if name not in _UNSTORED]
    arguments = {name: getattr(module, name) for name in names if not name.startswith("_")}
    if "bias" in arguments:
        arguments["bias"] = arguments["bias"] is not None
    return arguments


def describe(module: nn.Module) -> Description | None:
    """None unless the description is sure to rebuild the module."""
    if type(module) not in _NAMES or module._forward_hooks or module._forward_pre_hooks:
        return None
    description: Description = {"class": _NAMES[type(module)]}
    if isinstance(module, nn.Sequential):
        children = {
            name: describe(child) for name, child in module._modules.items() if child is not None
        }
        return description | {"children": children} if all(children.values()) else None
    if any(module.children()) and not isinstance(module, FactorizedLayer):
        return None
    try:
        return description | {"arguments": json.loads(json.dumps(_arguments(module)))}
    except (AttributeError, TypeError):
        return None


def describe_replaceable(model: nn.Module, prefix: str = "") -> dict[str, Description]:
    """The layers that factorizing and folding can have put into a dense model, by name."""
    if isinstance(model, FactorizedLayer) or type(model) in (nn.Conv2d, nn.Linear, nn.Identity):
        description = describe(model)
        return {prefix: description} if description else {}
    return {
        name: description
        for child_name, child in model.named_children()
        for name, description in describe_replaceable(
            child, f"{prefix}.{child_name}".lstrip(".")
        ).items()
    }


def build(description: Description) -> nn.Module:
    if description["class"] not in _CLASSES:
        raise PocketError(f"The layer {description['class']} is unknown. Upgrade pocketrank.")
    if "children" in description:
        children = description["children"].items()
        return nn.Sequential(OrderedDict((name, build(child)) for name, child in children))
    arguments = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description["arguments"].items()
    }
    return _CLASSES[description["class"]](**arguments)


def replace(model: nn.Module, layers: dict[str, Description]) -> nn.Module:
    """Swap in the described layers. One that already fits stays, and keeps any tied weights."""
    for name, description in layers.items():
        if describe(model.get_submodule(name)) != description:
            if not name:
                return build(description)
            model.set_submodule(name, build(description))
    return model
