"""Emits one layer's plan into a graph."""

from typing import Any

from torch.fx import Node

from pocketrank.capture.regions import Layer
from pocketrank.lowering.builder import Builder, aten
from pocketrank.lowering.weights import plan_constants
from pocketrank.plan.ops import (
    Conv,
    Gather,
    Linear,
    Op,
    Reshape,
    Scale,
    Shape,
    Shift,
    Transpose,
    Weight,
    Weighted,
    untiled,
    write_ops,
)
from pocketrank.plan.plan import Plan

TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class _Emitter:
    def __init__(self, builder: Builder, layer: Layer, plan: Plan) -> None:
        self.builder, self.spec, self.activations = builder, plan.spec, layer.activations
        self.constants = plan_constants(layer.spec, layer.tensors, plan)
        self.last = [op for op in untiled(plan.ops) if isinstance(op, Weighted)][-1]
        self.tokens: Node | None = None

    def shape(self, shape: Shape) -> Shape:
        return (-1, *shape[1:]) if self.spec.dynamic_batch else shape

    def constant(self, weight: Weight | None) -> Node | None:
        return self.builder.constant(self.constants[weight]) if weight else None

    def call(self, op: Op, target: Any, *arguments: Any) -> Node:
        return self.activated(op, self.builder.call(target, *arguments))

    def activated(self, op: Op, value: Node) -> Node:
        """Activations go straight after the layer's last arithmetic, where runtimes fuse them."""
        for node in self.activations if op is self.last else ():
            value = self.builder.call(node.target, value, *node.args[1:])
            value.kwargs = node.kwargs
        return value

    def conv(self, op: Conv, value: Node) -> Node:
        if op.channels_last:
            value = self.builder.permute(value, TO_CHANNELS_FIRST)
        weights = self.constant(op.weight), self.constant(op.bias)
        geometry = list(op.stride), list(op.padding), list(op.dilation), op.groups
        value = self.call(op, aten.conv2d.default, value, *weights, *geometry)
        return self.builder.permute(value, TO_CHANNELS_LAST) if op.channels_last else value

    def gather(self, op: Gather, value: Node) -> Node:
        call = self.builder.call
        digit = self.tokens = self.tokens or value
        rows = op.weight.shape[0]
        if op.divisor > 1:
            digit = call(aten.floor_divide.default, digit, op.divisor)
        # The top digit is left unwrapped, so that an id past the table is still an error.
        if op.divisor * rows < self.spec.size(self.spec.rows):
            wraps = call(aten.floor_divide.default, self.tokens, op.divisor * rows)
            digit = call(aten.sub.Tensor, digit, call(aten.mul.Tensor, wraps, rows))
        fetched = call(aten.embedding.default, self.constant(op.weight), digit)
        if not op.slice_shape:
            return fetched
        fetched = self.builder.reshape(fetched, self.shape(op.slice_shape))
        return call(aten.matmul.default if op.contracts else aten.mul.Tensor, value, fetched)

    def apply(self, op: Op, value: Node) -> Node:
        match op:
            case Reshape():
                return self.builder.reshape(value, self.shape(op.shape))
            case Transpose():
                value = self.builder.permute(value, op.permutation)
            case Conv():
                value = self.conv(op, value)
            case Linear():
                weights = self.constant(op.weight), self.constant(op.bias)
                value = self.call(op, aten.linear.default, value, *weights)
            case Scale():
                value = self.call(op, aten.mul.Tensor, value, self.constant(op.weight))
            case Shift():
                value = self.call(op, aten.add.Tensor, value, self.constant(op.weight))
            case Gather():
                value = self.activated(op, self.gather(op, value))
        self.builder.shapes[value] = self.shape(op.shape)
        return value

    def row(self, value: Node, number: int, width: int) -> Node:
        return self.builder.call(aten.slice.Tensor, value, 0, number, number + 1)

    def join(self, rows: list[Node], width: int) -> Node:
        return self.builder.call(aten.cat.default, rows)


def emit_layer(builder: Builder, layer: Layer, plan: Plan, value: Node) -> Node:
    return write_ops(_Emitter(builder, layer, plan), plan.ops, value)
