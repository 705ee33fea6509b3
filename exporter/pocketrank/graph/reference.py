"""A private copy of the user's model: what is traced, and what every file must agree with."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from pocketbench.errors import PocketError
from pocketrank.memory import bytes_as_fp32, copy_sharing_weights, require_bytes_within_limit


@dataclass(frozen=True)
class Arguments:
    """Example inputs for a model that takes some by position and some by keyword."""

    positional: Sequence[Any]
    keywords: Mapping[str, Any]


Model = nn.Module | ExportedProgram
Inputs = Tensor | Sequence[Any] | Mapping[str, Any] | Arguments


@dataclass(frozen=True)
class Reference:
    """A private fp32 copy of the user's model in eval mode, called with flat tensors."""

    module: nn.Module
    leaves: list[Any]
    structure: Any

    @property
    def example(self) -> list[Tensor]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]

    def arguments(self, tensors: Sequence[Any]) -> Any:
        supply = iter(tensors)
        leaves = [next(supply) if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        return pytree.tree_unflatten(leaves, self.structure)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        arguments, options = self.arguments([tensor.clone() for tensor in tensors])
        try:
            with torch.no_grad():
                outputs = self.module(*arguments, **options)
        except Exception as error:
            shapes = ", ".join(f"{list(t.shape)} {str(t.dtype)[6:]}" for t in tensors)
            raise PocketError(
                f"The model does not run on inputs of {shapes}: {first_line(error)} "
                "Check the inputs' shapes and dtypes."
            ) from error
        return [leaf for leaf in pytree.tree_leaves(outputs) if isinstance(leaf, Tensor)]


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".") + "."


def _plain(leaf: Any) -> Any:
    if hasattr(leaf, "__array__") and not isinstance(leaf, Tensor):
        leaf = torch.tensor(leaf.__array__().copy())
    if not isinstance(leaf, Tensor):
        return leaf
    dtype = torch.float32 if leaf.is_floating_point() else leaf.dtype
    return leaf.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)


def _unshare(module: nn.Module, seen: set[int], ancestors: frozenset[int]) -> None:
    """Give a module that is registered twice a twin with the same weights.

    Otherwise torch.export subclasses it on the fly, which tensorly-torch's classes refuse.
    """
    for name, child in module._modules.items():
        if child is None or id(child) in ancestors:
            continue
        if id(child) in seen:
            twin = object.__new__(type(child))
            vars(twin).update(vars(child), _modules=dict(child._modules))
            module._modules[name] = child = twin
        seen.add(id(child))
        _unshare(child, seen, ancestors | {id(child)})


def private_copy(model: Model, inputs: Inputs, shares_weights: bool = False) -> Reference:
    """A model that `shares_weights` is private already, so its weights are not copied again."""
    module = model.module() if isinstance(model, ExportedProgram) else model
    if not isinstance(module, nn.Module):
        raise PocketError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    require_bytes_within_limit(bytes_as_fp32(module))
    # deepcopy refuses computed tensors, such as the weight that `weight_norm` leaves behind.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    module = (copy_sharing_weights if shares_weights else copy.deepcopy)(module, computed)
    _unshare(module, set(), frozenset({id(module)}))
    try:
        module.eval()
    except NotImplementedError:
        module.training = False  # An exported program keeps the mode that it was traced in.
    # ExecuTorch refuses weights that were trained channels-last.
    module.to(memory_format=torch.contiguous_format)
    module.cpu().float().requires_grad_(False)
    if isinstance(inputs, Mapping):
        inputs = Arguments((), inputs)
    elif not isinstance(inputs, Arguments):
        inputs = Arguments(inputs if isinstance(inputs, Sequence) else (inputs,), {})
    leaves, structure = pytree.tree_flatten((tuple(inputs.positional), dict(inputs.keywords)))
    reference = Reference(module, list(map(_plain, leaves)), structure)
    if not reference.example:
        raise PocketError("Give at least one example input tensor, such as (torch.randn(1, 8),).")
    return reference
