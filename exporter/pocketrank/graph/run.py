"""Runs a graph with watchers on its values and their gradients."""

from collections import deque
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, map_arg

from pocketrank.nn.cells import TORCH_MATH, unrolled

# Given a node and its value, the value to go on with.
Watch = Callable[[Node, Any], Any]
# Given a reader, a source and the source's value, what that reader sees.
Read = Callable[[Node, Node, Any], Any]


class Cursor:
    """Inputs on their way through a graph. It can wait before any node."""

    def __init__(
        self,
        module: GraphModule,
        inputs: Iterable[Tensor],
        watch: Watch = lambda node, value: value,
        read: Read = lambda reader, source, value: value,
    ) -> None:
        self.module, self.inputs, self.watch, self.read = module, iter(inputs), watch, read
        self.pending = deque(module.graph.nodes)
        self.last_reader = {used: node for node in self.pending for used in node.all_input_nodes}
        self.values: dict[Node, Any] = {}

    def evaluate(self, node: Any) -> Any:
        if node.op == "placeholder":
            return next(self.inputs)
        if node.op == "get_attr":
            return attrgetter(node.target)(self.module)
        args, kwargs = map_arg(
            (node.args, node.kwargs), lambda n: self.read(node, n, self.values[n])
        )
        if node.target is torch.ops.pocketrank.recur.default:  # As one op, it has no gradient.
            return unrolled(TORCH_MATH, *args)
        return args[0] if node.op == "output" else node.target(*args, **kwargs)

    def run_to(self, stop: Node | None) -> None:
        while self.pending and self.pending[0] is not stop:
            node = self.pending.popleft()
            self.values[node] = self.watch(node, self.evaluate(node))
            for used in node.all_input_nodes:
                if self.last_reader[used] is node:
                    del self.values[used]

    def finish(self) -> list[Tensor]:
        self.run_to(None)
        return list(self.values[self.module.graph.output_node()])


def on_gradient(value: Tensor, receive: Callable[[Tensor], None]) -> Tensor:
    """`value`, made to report its gradient."""
    value = value.view_as(value) if value.requires_grad else value.detach().requires_grad_()
    value.register_hook(receive)
    return value
