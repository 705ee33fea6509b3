"""What `pocketrank.lower` returns."""

from inspect import Parameter, signature
from typing import Any

from torch import Tensor, nn
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from pocketbench.errors import PocketError
from pocketrank.capture.program import Program


class Lowered(nn.Module):
    """A lowered graph, called as the original model is."""

    def __init__(self, graph: GraphModule, program: Program) -> None:
        super().__init__()
        self.graph = graph
        self.output_leaves = program.trace.output_leaves
        self.output_structure = program.trace.output_structure
        reference = program.reference
        self.positions = [
            parameter.name
            for parameter in signature(reference.module.forward).parameters.values()
            if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        ]
        example = self._by_name(*reference.arguments(reference.example))
        self.fixed = {name: leaf for name, leaf in example.items() if not isinstance(leaf, Tensor)}
        # In the graph's order. None stands for a batch of any size.
        self.shapes: dict[str, list[int | None]] = {
            name: list(leaf.shape) for name, leaf in example.items() if isinstance(leaf, Tensor)
        }
        for shape, is_batched in zip(self.shapes.values(), program.trace.batched, strict=True):
            if is_batched:
                shape[0] = None

    def _by_name(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        """Each leaf under a name such as `batch['ids']`."""
        names = self.positions + [f"argument {place + 1}" for place in range(len(arguments))]
        given = dict(zip(names, arguments, strict=False))
        if twice := given.keys() & options.keys():
            raise PocketError(f"{', '.join(sorted(twice))} was given by position and by name.")
        return {
            name + pytree.keystr(path): leaf
            for name, value in (given | options).items()
            for path, leaf in pytree.tree_flatten_with_path(value)[0]
        }

    def _tensors(self, given: dict[str, Any]) -> list[Tensor]:
        if given.keys() != {*self.shapes, *self.fixed}:
            raise PocketError(
                f"The lowered model takes {', '.join([*self.shapes, *self.fixed])}, "
                f"and was given {', '.join(given) or 'nothing'}."
            )
        for name, value in self.fixed.items():
            if isinstance(given[name], Tensor) or given[name] != value:
                raise PocketError(f"{name} was fixed at {value!r}. Lower again for another value.")
        batch = None
        for name, shape in self.shapes.items():
            tensor = given[name]
            if not isinstance(tensor, Tensor):
                raise PocketError(f"{name} must be a tensor, not {type(tensor).__name__}.")
            if batch is None and None in shape and tensor.dim():
                batch = tensor.shape[0]
            expected = [batch if size is None else size for size in shape]
            if list(tensor.shape) != expected:
                raise PocketError(
                    f"{name} must have the shape {expected}, not {list(tensor.shape)}. Lower again "
                    "with such an example; dynamic_batch=True frees the first axis."
                )
        return [given[name] for name in self.shapes]

    def forward(self, *arguments: Any, **options: Any) -> Any:
        results = iter(self.graph(*self._tensors(self._by_name(arguments, options))))
        outputs = [fixed[0] if fixed else next(results) for fixed in self.output_leaves]
        return pytree.tree_unflatten(outputs, self.output_structure)
