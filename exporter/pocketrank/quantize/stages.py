"""The convs and linear layers of a lowered graph, and the values that flow through them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from pocketrank.nn.cells import TORCH_MATH, unrolled

aten = torch.ops.aten


@dataclass(frozen=True, eq=False)
class Stage:
    node: Node
    weight: Tensor
    bias: Tensor | None
    # Whether its constants are its alone, and so may be rescaled.
    owns_weights: bool

    @property
    def source(self) -> Node:
        return self.node.all_input_nodes[0]

    @property
    def is_conv(self) -> bool:
        return self.node.target is aten.conv2d.default

    @property
    def groups(self) -> Any:
        return self.node.args[6] if len(self.node.args) > 6 else 1

    def channel_peaks(self, output: Tensor) -> Tensor:
        return (
            output.movedim(-3 if self.is_conv else -1, 0)
            .abs()
            .reshape(len(self.weight), -1)
            .amax(1)
        )


def find_stages(module: GraphModule) -> dict[Node, Stage]:
    stages, uses = {}, Counter[object]()
    for node in module.graph.find_nodes(op="get_attr"):
        uses[node.target] += len(node.users)
    for node in module.graph.nodes:
        if node.target in (aten.conv2d.default, aten.linear.default):
            constants = [argument for argument in node.args[1:3] if argument is not None]
            if all(constant.op == "get_attr" for constant in constants):
                weight, *bias = (getattr(module, constant.target) for constant in constants)
                owns = all(uses[constant.target] == 1 for constant in constants)
                stages[node] = Stage(node, weight, bias[0] if bias else None, owns)
    return stages


def run_watching(
    module: GraphModule, inputs: Sequence[Tensor], watch: Callable[[Node, Any], Any]
) -> list[Tensor]:
    """Run the graph; each node's value is replaced by what `watch` returns for it."""

    class Watching(Interpreter):
        def run_node(self, n: Node) -> Any:
            return watch(n, super().run_node(n))

        def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if target is torch.ops.pocketrank.recur.default:  # As one op, it has no gradient.
                return unrolled(TORCH_MATH, *args)
            return super().call_function(target, args, kwargs)

    return list(Watching(module).run(*(tensor.clone() for tensor in inputs)))
