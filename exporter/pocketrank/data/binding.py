"""Which array or tensor is which of the model's inputs."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pocketbench.errors import PocketError
from pocketrank.data.dataset import Batch, as_tensor
from pocketrank.data.summary import listed
from pocketrank.graph.reference import Reference

LABEL_KEYS = ("y", "label", "labels", "target", "targets")
_NUMBERED = re.compile(r"(?:arr|args|input)_(\d+)")
_MOST_UNNAMED = 64


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """With dotted names, such as `state.0`."""
    if isinstance(value, Mapping | tuple | list):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(part, f"{path}.{key}".lstrip("."))
    else:
        yield path, value


def _parameters(model: nn.Module) -> list[Parameter]:
    """What `forward` takes by position. `*args` stands for optional `input_0` and so on."""
    found: list[Parameter] = []
    for parameter in signature(model.forward).parameters.values():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            names = (f"input_{number}" for number in range(len(found), _MOST_UNNAMED))
            found += [Parameter(name, Parameter.POSITIONAL_ONLY, default=None) for name in names]
        elif parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
            found.append(parameter)
    return found


@dataclass(frozen=True)
class Binding:
    """The model's inputs, of which the first `least` must be given.

    An example that `is_fixed` is the very shape that batches must have. It need not have a batch
    axis. Inputs that are not `in_order` differ from the order of the model's `parameters`.
    """

    names: list[str]
    least: int
    parameters: list[str]
    example: Batch | None = None
    is_fixed: bool = False
    in_order: bool = True

    @classmethod
    def of_model(cls, model: nn.Module, example: Any = None) -> "Binding":
        parameters = _parameters(model)
        names = [parameter.name for parameter in parameters]
        binding = cls(names, max(1, sum(p.default is p.empty for p in parameters)), names)
        if example is None:
            return binding
        parts = example if isinstance(example, tuple | list) else binding.inputs_of(example)
        return replace(binding, least=len(parts), example=tuple(map(as_tensor, parts)))

    @classmethod
    def of_reference(cls, reference: Reference) -> "Binding":
        parameters = [parameter.name for parameter in _parameters(reference.module)]
        positional, keywords = reference.arguments(reference.example)
        given = dict(zip(parameters, positional, strict=False)) | keywords
        found = {id(leaf): name for name, leaf in _leaves(given)}
        example = tuple(reference.example)
        names = [found.get(id(part), f"input_{number}") for number, part in enumerate(example)]
        arguments = (name.partition(".")[0] for name in names)
        places = [parameters.index(name) for name in arguments if name in parameters]
        return cls(names, len(names), parameters, example, True, places == sorted(places))

    def _key_for(self, name: str, keys: Collection[str]) -> str | None:
        """A key may leave out the argument that holds a dict, and may differ in case."""
        endings = (name, name.partition(".")[2])
        found = [key for key in endings if key in keys]
        found += [key for key in keys if key.casefold() in map(str.casefold, endings)]
        return found[0] if found else None

    def select(self, keys: Collection[str], source: str) -> list[str]:
        """The keys of the inputs, in the model's order. Others, such as labels, are left out."""
        required = [name.rpartition(".")[2].casefold() for name in self.names[: self.least]]
        keys = [key for key in keys if key.casefold() in required or key.lower() not in LABEL_KEYS]
        found = [self._key_for(name, keys) for name in self.names]
        bound = [key for key in found if key is not None]
        if len(set(bound)) == len(bound) >= self.least and None not in found[: len(bound)]:
            return bound
        numbers = {int(match[1]): key for key in keys if (match := _NUMBERED.fullmatch(key))}
        if len(keys) == self.least == 1 and not bound:
            return list(keys)
        if self.in_order and len(keys) == self.least and set(numbers) == set(range(len(keys))):
            return [numbers[number] for number in range(len(keys))]
        wanted = self.names[: max([self.least, *(n + 1 for n, key in enumerate(found) if key)])]
        raise PocketError(
            f"{source} holds {listed(list(keys)) or 'no input'}, but the model takes "
            f"{listed(wanted)}. Give each input its name, and any labels the name 'y'."
        )

    def inputs_of(self, batch: Any) -> Batch:
        """What the model takes of a batch. The rest, such as a DataLoader's labels, is dropped."""
        parts = batch if isinstance(batch, tuple | list) else [batch]
        if any(isinstance(part, Mapping) for part in parts):
            named: dict[str, Any] = {}
            for name, part in zip(self.parameters or [""], parts, strict=False):
                named = dict(_leaves(part, "" if isinstance(part, Mapping) else name)) | named
                if isinstance(part, Mapping) and name in part:
                    break  # The dict holds all arguments, and what follows is a label.
            arrays = [key for key, part in named.items() if isinstance(part, Tensor | np.ndarray)]
            return tuple(as_tensor(named[key]) for key in self.select(arrays, "A batch"))
        if not self.in_order:
            raise PocketError(
                f"The example names its inputs ({listed(self.names)}) in another order than the "
                "model does, so a tuple could follow either. Give each batch as a dict."
            )
        leaves = [leaf for _, leaf in _leaves(parts) if not (self.is_fixed and _is_option(leaf))]
        leaves = leaves[: len(self.example or self.names)]
        if len(leaves) < self.least:
            raise PocketError(
                f"A batch holds {len(leaves)} of the model's inputs, which are "
                f"{listed(self.names[: self.least])}. Give a list of tuples or dicts of all."
            )
        while len(leaves) > self.least and _is_label(leaves[-1]):
            leaves.pop()
        return tuple(map(as_tensor, leaves))

    def layouts(self) -> list[list[tuple[int, ...]]]:
        """The shapes that one sample may have: a row of the example, or else all of it."""
        whole = [tuple(part.shape) for part in self.example or ()]
        has_rows = all(whole) and len({shape[0] for shape in whole}) == 1
        return [[shape[1:] for shape in whole]] * has_rows + [whole] * self.is_fixed

    def typed(self, inputs: Sequence[Tensor], source: str) -> Batch:
        """In the example's types, if no value changes its meaning by that."""
        typed = list(inputs)
        for place, (part, like) in enumerate(zip(inputs, self.example or (), strict=False)):
            if part.dtype == like.dtype:
                continue
            typed[place] = part.to(like.dtype)
            if like.is_floating_point() and not ((part == 0) | (part == 1)).all():
                raise PocketError(
                    f"{source} holds {part.dtype} but the model takes {like.dtype}. Give the "
                    "inputs as the model takes them, after any scaling and normalization."
                )
            if not torch.equal(typed[place].double(), part.double()):
                raise PocketError(
                    f"{source} holds values from {part.min().item():g} to {part.max().item():g}, "
                    f"which {like.dtype} cannot hold. Give the inputs as the model takes them."
                )
        return tuple(typed)


def _is_option(leaf: Any) -> bool:
    """A constant argument, which an exported model no longer takes."""
    return leaf is None or isinstance(leaf, bool | int | float | str)


def _is_label(leaf: Any) -> bool:
    if not isinstance(leaf, Tensor | np.ndarray):
        return True
    return leaf.ndim <= 1 and not as_tensor(leaf).is_floating_point()
