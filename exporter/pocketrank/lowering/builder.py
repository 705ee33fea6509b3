"""Builds an FX graph of ATen operations, fusing neighbouring reshapes and transposes."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Node, Tracer

aten = torch.ops.aten


class BufferTracer(Tracer):
    """Unpickling a graph traces it again; this keeps that from precomputing on the buffers."""

    proxy_buffer_attributes = True


class Builder:
    def __init__(self) -> None:
        self.root = nn.Module()
        self.graph = Graph(tracer_cls=BufferTracer)
        self.shapes: dict[Node, tuple[int, ...]] = {}
        self._stored: dict[tuple[object, ...], str] = {}

    def call(self, target: Any, *arguments: Any) -> Node:
        return self.graph.call_function(target, arguments)

    def attribute(self, name: str, value: Tensor | nn.Module) -> Node:
        if isinstance(value, Tensor):
            self.root.register_buffer(name, value)
        else:
            self.root.add_module(name, value)
        return self.graph.get_attr(name)

    def constant(self, tensor: Tensor) -> Node:
        """Equal constants are stored once, so a layer that is called twice stays shared."""
        content = hashlib.sha1(tensor.reshape(-1).view(torch.uint8).numpy().data).digest()
        key = (tensor.shape, tensor.dtype, content)
        return self.attribute(self._stored.setdefault(key, f"lowered{len(self._stored)}"), tensor)

    def reshape(self, value: Node, shape: Sequence[int]) -> Node:
        while self.shapes.get(value) != tuple(shape):
            if value.target is not aten.reshape.default:
                value = self.call(aten.reshape.default, value, list(shape))
                self.shapes[value] = tuple(shape)
            else:
                value = value.all_input_nodes[0]
        return value

    def permute(self, value: Node, order: Sequence[int]) -> Node:
        if value.target is aten.permute.default:
            earlier: Any = value.args[1]
            value, order = value.all_input_nodes[0], [earlier[axis] for axis in order]
        if list(order) == sorted(order):
            return value
        result = self.call(aten.permute.default, value, list(order))
        if value in self.shapes:
            self.shapes[result] = tuple(self.shapes[value][axis] for axis in order)
        return result

    def finish(self, outputs: Sequence[Node]) -> GraphModule:
        self.graph.output(tuple(outputs))
        self.graph.eliminate_dead_code()
        return GraphModule(self.root, self.graph).eval()
