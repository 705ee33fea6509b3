"""The part of a graph that depends on no input, evaluated only as far as it is asked for."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from pocketrank.capture.network import Mismatch, Network
from pocketrank.capture.rules import CONTRACTIONS, Call
from pocketrank.graph.ops import BATCH_NORMS, LOOKUPS, WEIGHTED, is_random, op_name

# Runtimes accelerate these only when their weights are stored, not computed.
NEED_STORED_WEIGHTS = {*CONTRACTIONS, *BATCH_NORMS, *WEIGHTED} - LOOKUPS - {"recur"}
# A computed scale, such as a gate's, is stored too, unless it would bloat the file.
MAX_STORED_SCALE = 2**16


class Constants:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self._values: dict[Node, Any] = {}
        self._networks: dict[Node, Network] = {}
        self.nodes: set[Node] = set()
        for node in module.graph.nodes:
            computed = node.op == "call_function" and self.nodes.issuperset(node.all_input_nodes)
            if node.op == "get_attr" or (computed and not is_random(node)):
                self.nodes.add(node)

    def value(self, node: Any) -> Any:
        if isinstance(node, int | float):
            return torch.tensor(float(node))
        if node not in self.nodes:
            raise Mismatch("a second activation")
        if node.op == "get_attr":
            return getattr(self._module, node.target)
        if node not in self._values:
            arguments, options = map_arg((node.args, node.kwargs), self.value)
            self._values[node] = node.target(*arguments, **options)
        return self._values[node]

    def add(self, tensor: Tensor, user: Node) -> Node:
        name = f"pruned{len(self.nodes)}"
        self._module.register_buffer(name, tensor.contiguous())
        with user.graph.inserting_before(user):
            node = user.graph.get_attr(name)
        node.meta["val"] = tensor
        self.nodes.add(node)
        return node

    def network(self, node: Any) -> Network:
        """A weight rebuilt from factors stays in factors: its dense form may not fit in memory."""
        if not isinstance(node, Node) or node not in self.nodes:
            return Network.constant(self.value(node))
        if node not in self._networks:
            try:
                network = Call(node, self.network, self.value).apply()
            except Mismatch:
                network = None
            if network is None or len(network.factors) == 1:
                value = self.value(node)
                if not isinstance(value, Tensor):
                    raise Mismatch("not a tensor") from None
                network = Network.constant(value)
            self._networks[node] = network
        return self._networks[node].copy()

    def stored_weights(self, skipped: set[Node]) -> dict[Node, Tensor]:
        """Weights that ordinary layers compute on every call, as under `weight_norm`."""

        def is_weight(operand: Node, user: Node) -> bool:
            if op_name(user) == "mul" and isinstance(value := operand.meta.get("val"), Tensor):
                return value.numel() <= MAX_STORED_SCALE
            return op_name(user) in NEED_STORED_WEIGHTS

        return {
            operand: self.value(operand).contiguous()
            for node in self._module.graph.nodes
            if node not in skipped and node not in self.nodes
            for operand in node.all_input_nodes
            if operand in self.nodes and operand.op != "get_attr" and is_weight(operand, node)
        }
