"""Emits one layer's plan into a graph."""

from collections.abc import Callable

from torch import Tensor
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
)
from pocketrank.plan.plan import Plan

TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class _Emitter:
    def __init__(self, builder: Builder, plan: Plan, constants: dict[Weight, Tensor]) -> None:
        self.builder, self.spec, self.constants = builder, plan.spec, constants
        self.tokens: Node | None = None

    def shape(self, shape: Shape) -> Shape:
        return (-1, *shape[1:]) if self.spec.dynamic_batch else shape

    def constant(self, weight: Weight | None) -> Node | None:
        return self.builder.constant(self.constants[weight]) if weight else None

    def conv(self, op: Conv, value: Node, activate: Callable[[Node], Node]) -> Node:
        if op.channels_last:
            value = self.builder.permute(value, TO_CHANNELS_FIRST)
        weights = self.constant(op.weight), self.constant(op.bias)
        geometry = list(op.stride), list(op.padding), list(op.dilation), op.groups
        value = activate(self.builder.call(aten.conv2d.default, value, *weights, *geometry))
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

    def emit(self, op: Op, value: Node, activate: Callable[[Node], Node]) -> Node:
        call = self.builder.call
        match op:
            case Reshape():
                return self.builder.reshape(value, self.shape(op.shape))
            case Transpose():
                value = self.builder.permute(value, op.permutation)
            case Conv():
                value = self.conv(op, value, activate)
            case Linear():
                weights = self.constant(op.weight), self.constant(op.bias)
                value = activate(call(aten.linear.default, value, *weights))
            case Scale():
                value = activate(call(aten.mul.Tensor, value, self.constant(op.weight)))
            case Shift():
                value = activate(call(aten.add.Tensor, value, self.constant(op.weight)))
            case Gather():
                value = activate(self.gather(op, value))
        self.builder.shapes[value] = self.shape(op.shape)
        return value


def emit_layer(builder: Builder, layer: Layer, plan: Plan, value: Node) -> Node:
    """The layer's activations go straight after its last arithmetic, where runtimes fuse them."""

    def activate(result: Node) -> Node:
        for node in layer.activations:
            result = builder.graph.call_function(node.target, (result, *node.args[1:]), node.kwargs)  # type: ignore[arg-type]
        return result

    emitter = _Emitter(builder, plan, plan_constants(layer.spec, layer.tensors, plan))
    last = max(place for place, op in enumerate(plan.ops) if isinstance(op, Weighted))
    for place, op in enumerate(plan.ops):
        value = emitter.emit(op, value, activate if place == last else lambda result: result)
    return value
