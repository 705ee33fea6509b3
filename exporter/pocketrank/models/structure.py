"""Modules as JSON: a class from a fixed list, and the plain values that make it up."""

import json
from collections import OrderedDict
from contextlib import suppress
from inspect import signature
from typing import Any

import torch
from torch import nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

import pocketrank.nn
from pocketbench.errors import PocketError
from pocketrank.models.hooks import has_hooks
from pocketrank.nn import FactorizedLayer

Description = dict[str, Any]

_CLASSES: dict[str, type[nn.Module]] = {
    f"{package.__name__}.{name}": kind
    for package in (nn, pocketrank.nn)
    for name, kind in vars(package).items()
    if isinstance(kind, type) and issubclass(kind, nn.Module)
}
# The output layer of every attention layer.
_CLASSES["torch.nn.NonDynamicallyQuantizableLinear"] = NonDynamicallyQuantizableLinear
_NAMES = {kind: name for name, kind in _CLASSES.items()}
# What the transformer layers keep as their activation.
_FUNCTIONS = {name: getattr(nn.functional, name) for name in ("relu", "gelu", "silu")}
_UNSTORED = ("self", "args", "kwargs", "device", "dtype")
# Every module has these, and a recurrent layer works out the last two.
_BOOKKEEPING = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs"}


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in _BOOKKEEPING}


def _shapes(tensors: dict[str, Any]) -> dict[str, list[int] | None]:
    return {name: None if value is None else list(value.shape) for name, value in tensors.items()}


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(values))


def _by_arguments(module: nn.Module) -> Description | None:
    """Most torch.nn layers keep each constructor argument as an attribute of the same name."""
    names = [name for name in signature(type(module).__init__).parameters if name not in _UNSTORED]
    with suppress(AttributeError, TypeError, ValueError, RuntimeError):
        arguments = {name: getattr(module, name) for name in names if not name.startswith("_")}
        if "bias" in arguments:
            arguments["bias"] = arguments["bias"] is not None
        description = {"class": _NAMES[type(module)], "arguments": _plain(arguments)}
        with torch.device("meta"):
            rebuilt = build(description)
        attributes = _attributes(rebuilt)
        is_same = _plain(attributes) == _plain({name: vars(module)[name] for name in attributes})
        if is_same and _shapes(rebuilt.state_dict()) == _shapes(module.state_dict()):
            return description
    return None


def _children(module: nn.Module) -> dict[str, Description | None]:
    return {name: describe(child) for name, child in module._modules.items() if child is not None}


def _by_parts(module: nn.Module) -> Description | None:
    attributes, parts = _attributes(module), _children(module)
    functions = {
        name: known
        for name, value in attributes.items()
        for known, function in _FUNCTIONS.items()
        if value is function
    }
    if not all(parts.values()) or module._non_persistent_buffers_set:
        return None
    with suppress(TypeError, ValueError, RuntimeError):
        return {
            "class": _NAMES[type(module)],
            "attributes": _plain({n: v for n, v in attributes.items() if n not in functions}),
            "tuples": [name for name, value in attributes.items() if isinstance(value, tuple)],
            "functions": functions,
            "parameters": _shapes(module._parameters),
            "buffers": _shapes(module._buffers),
            "parts": parts,
        }
    return None


def describe(module: nn.Module) -> Description | None:
    """None unless the description is sure to rebuild the module."""
    if type(module) not in _NAMES or has_hooks(module):
        return None
    description: Description = {"class": _NAMES[type(module)]}
    if isinstance(module, FactorizedLayer):
        return description | {"arguments": _plain(module.config())}
    if isinstance(module, nn.Sequential) and not (module._parameters or module._buffers):
        children = _children(module)
        return description | {"children": children} if all(children.values()) else None
    return (None if module._modules else _by_arguments(module)) or _by_parts(module)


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


def _from_parts(kind: type[nn.Module], description: Description) -> nn.Module:
    module = kind.__new__(kind)
    nn.Module.__init__(module)
    for name, value in description["attributes"].items():
        vars(module)[name] = tuple(value) if name in description["tuples"] else value
    for name, function in description["functions"].items():
        vars(module)[name] = _FUNCTIONS[function]
    for name, shape in description["parameters"].items():
        module._parameters[name] = None if shape is None else nn.Parameter(torch.empty(shape))
    for name, shape in description["buffers"].items():
        module._buffers[name] = None if shape is None else torch.empty(shape)
    module._modules.update((name, build(part)) for name, part in description["parts"].items())
    if isinstance(module, nn.RNNBase):
        module._init_flat_weights()
    return module


def build(description: Description) -> nn.Module:
    if description["class"] not in _CLASSES:
        raise PocketError(f"The layer {description['class']} is unknown. Upgrade pocketrank.")
    if "parts" in description:
        return _from_parts(_CLASSES[description["class"]], description)
    if "children" in description:
        children = description["children"].items()
        return nn.Sequential(OrderedDict((name, build(child)) for name, child in children))
    arguments = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description["arguments"].items()
        if name not in _UNSTORED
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
