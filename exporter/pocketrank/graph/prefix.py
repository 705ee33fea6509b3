"""The first part of a graph, as a graph of its own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from pocketrank.graph.run import Cursor

aten = torch.ops.aten


def varying_tensors(module: GraphModule, inputs: Sequence[Tensor]) -> list[Node]:
    """The computed tensors that depend on an input, in order."""
    varying: set[Node] = set()
    tensors = []

    def watch(node: Node, value: Any) -> Any:
        if node.op == "placeholder" or not varying.isdisjoint(node.all_input_nodes):
            varying.add(node)
            if node.op == "call_function" and isinstance(value, Tensor):
                tensors.append(node)
        return value

    with torch.no_grad():
        Cursor(module, inputs, watch).finish()
    return tensors


def prefix(module: GraphModule, tensors: Sequence[Node], count: int) -> GraphModule:
    """Returns those of the first `count` tensors that are still needed, each flat and in fp32."""
    places = {node: place for place, node in enumerate(module.graph.nodes)}
    last = places[tensors[count - 1]]
    graph, copies = Graph(tracer_cls=module.graph._tracer_cls), dict[Node, Node]()
    for node in list(places)[: last + 1]:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    live = [n for n in tensors[:count] if any(places[user] > last for user in n.users)]
    flat = [graph.call_function(aten.reshape.default, (copies[node], [-1])) for node in live]
    graph.output(tuple(graph.call_function(aten.to.dtype, (x, torch.float32)) for x in flat))
    graph.eliminate_dead_code()
    return GraphModule(module, graph).eval()
