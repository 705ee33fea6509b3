"""Rebuilds a traced model with each layer replaced by its plan."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.fx import GraphModule, Node

from pocketrank.capture.network import Mismatch
from pocketrank.capture.program import Program
from pocketrank.capture.regions import Layer
from pocketrank.capture.rules import is_reshape
from pocketrank.capture.shapes import reshape_target, shape_of
from pocketrank.graph.origins import mark_origin
from pocketrank.lowering.builder import Builder, aten
from pocketrank.lowering.interface import Interface
from pocketrank.lowering.layer import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, emit_layer
from pocketrank.plan.ops import Shape
from pocketrank.plan.plan import Plan

_SPELLINGS: dict[Any, Any] = {
    # Unpickling traces a graph again, which these ATen forms refuse if a size is dynamic.
    aten.zeros.default: torch.zeros,
    aten.ones.default: torch.ones,
    aten.full.default: torch.full,
}


def _target_shape(node: Node) -> Shape | None:
    """The node's shape as a reshape can ask for it, if it can."""
    with suppress(Mismatch):
        shape = reshape_target(shape_of(node))
        return shape if shape.count(-1) <= 1 and 0 not in shape else None
    return None


def _input(builder: Builder, node: Node, interface: Interface) -> Node:
    value, shape = builder.graph.placeholder(node.name), _target_shape(node)
    if interface.moves_channels(node.meta["val"]):
        return builder.permute(value, TO_CHANNELS_FIRST)
    if shape is not None:
        builder.shapes[value] = interface.flattened(shape)
        return builder.reshape(value, shape)
    return value


def _output(builder: Builder, node: Node, value: Node, interface: Interface) -> Node:
    shape = _target_shape(node)
    if interface.moves_channels(node.meta["val"]):
        return builder.permute(value, TO_CHANNELS_LAST)
    return value if shape is None else builder.reshape(value, interface.flattened(shape))


def _is_circular_pad(node: Any) -> bool:
    is_circular = node.target is aten.pad.default and node.args[2:3] == ("circular",)
    return is_circular and min(node.args[1]) >= 0


def _wrapped(builder: Builder, value: Node, margins: Sequence[int]) -> Node:
    """Circular padding as slices: Core ML lacks it, and the others' form fixes the batch."""
    for place, (before, after) in enumerate(zip(margins[::2], margins[1::2], strict=True)):
        part = partial(builder.call, aten.slice.Tensor, value, -1 - place)
        parts = [part(-before)] * (before > 0) + [value] + [part(0, after)] * (after > 0)
        value = builder.call(aten.cat.default, parts, -1 - place) if len(parts) > 1 else value
    return value


def lower_program(
    program: Program, plans: Mapping[Layer, Plan], interface: Interface
) -> GraphModule:
    """The result takes flat tensors and returns a tuple of them."""
    builder, module = Builder(), program.trace.module
    ends = {layer.nodes[-1]: layer for layer in program.layers}
    replaced = {node for layer in program.layers for node in layer.nodes}
    values: dict[Node, Node] = {}
    *body, output = module.graph.nodes
    for node in body:
        known = len(builder.graph.nodes)
        shape = _target_shape(node)
        if node in ends:
            value = emit_layer(builder, ends[node], plans[ends[node]], values[ends[node].source])
            value = builder.reshape(value, reshape_target(shape_of(node)))
        elif node in replaced:
            continue
        elif node.op == "placeholder":
            value = _input(builder, node, interface)
        elif node in program.stored_weights:
            value = builder.constant(program.stored_weights[node])
        elif node.op == "get_attr":
            value = builder.attribute(node.target, getattr(module, node.target))
        elif _is_circular_pad(node):
            value = _wrapped(builder, values[node.args[0]], node.args[1])
        elif is_reshape(node) and shape is not None:
            value = builder.reshape(values[node.args[0]], shape)
        else:
            # Needed only by layers that are gone, a constant here is removed as dead code.
            value = builder.graph.node_copy(node, values.__getitem__)
            value.target = _SPELLINGS.get(value.target, value.target)
        for added in islice(reversed(builder.graph.nodes), len(builder.graph.nodes) - known):
            mark_origin(added, node)
        if shape is not None:
            builder.shapes[value] = shape
        values[node] = value
    return builder.finish([_output(builder, n, values[n], interface) for n in output.args[0]])
