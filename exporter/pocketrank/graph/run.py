"""Runs a graph with a watcher on every value."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node, map_arg

from pocketrank.nn.cells import TORCH_MATH, unrolled

Watch = Callable[[Node, Any], Any]
Read = Callable[[Node, Node, Any], Any]


def run_watching(
    module: GraphModule,
    inputs: Sequence[Tensor],
    watch: Watch,
    read: Read = lambda reader, source, value: value,
) -> list[Tensor]:
    """Run the graph. `watch` may replace a node's value, and `read` what one reader sees of it."""

    class Watching(Interpreter):
        def run_node(self, n: Node) -> Any:
            return watch(n, super().run_node(n))

        def map_nodes_to_values(self, args: Any, n: Node) -> Any:
            return map_arg(args, lambda source: read(n, source, self.env[source]))

        def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if target is torch.ops.pocketrank.recur.default:  # As one op, it has no gradient.
                return unrolled(TORCH_MATH, *args)
            return super().call_function(target, args, kwargs)

    return list(Watching(module).run(*(tensor.clone() for tensor in inputs)))
