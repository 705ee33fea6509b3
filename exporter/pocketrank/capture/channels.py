"""Groups the tensors whose channels stand or fall together."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

from torch import Tensor
from torch.fx import Node

from pocketrank.capture.network import Mismatch
from pocketrank.capture.regions import ACTIVATIONS
from pocketrank.capture.rules import is_reshape
from pocketrank.capture.shapes import shape_of
from pocketrank.graph.norms import has_statistics
from pocketrank.graph.ops import BATCH_NORMS, named_arguments, op_name

LAYERS = ("conv2d", "linear")
POOLS = {"max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"}


@dataclass(frozen=True)
class Layout:
    """Channels lie along `axis`. After a flatten, each spans `repeat` places there."""

    axis: int
    count: int
    repeat: int = 1


@dataclass(eq=False)
class ChannelGroup:
    """Layers that make a set of channels, what passes them on, and the layers that read them.

    A residual sum joins its two sides into one group. A group is `pinned` if anything else,
    such as an output of the model, sees its channels.
    """

    members: dict[Node, Layout] = field(default_factory=dict)
    readers: list[Node] = field(default_factory=list)
    pinned: bool = False


def is_depthwise(node: Node) -> bool:
    return op_name(node) == "conv2d" and named_arguments(node)["groups"] > 1


def _passed_on(node: Node, layout: Layout, source: Node) -> Layout | None:
    """The layout after a node that keeps channels apart, or None for any other node."""
    name = op_name(node)
    if node.target is operator.getitem:
        return layout if node.args[1] == 0 else None
    before = shape_of(source)
    if name in BATCH_NORMS:
        return layout if layout.axis == 1 and has_statistics(node) else None
    after, is_image = shape_of(node), len(before) == 4 and layout.axis == 1
    if name in ACTIVATIONS and len(node.all_input_nodes) == 1:
        return layout
    if name in ("mul", "add") or is_reshape(node):
        if after == before:
            return layout
        flat = (*before[: layout.axis], prod(before[layout.axis :]))
        is_flatten = is_reshape(node) and after == flat
        return Layout(layout.axis, layout.count, flat[-1] // layout.count) if is_flatten else None
    if name == "mean" and is_image and len(node.args) > 1:
        return layout if {axis % 4 for axis in named_arguments(node)["dim"]} == {2, 3} else None
    if is_depthwise(node):
        is_one_each = named_arguments(node)["groups"] == before[1] == after[1]
        return layout if is_image and is_one_each else None
    return layout if name in POOLS and is_image else None


def mixes_channels(node: Node) -> bool:
    return op_name(node) in LAYERS and not is_depthwise(node)


def channel_groups(
    nodes: list[Node], is_plain_weight: Callable[[Node], bool]
) -> list[ChannelGroup]:
    groups: dict[Node, ChannelGroup] = {}

    def layout_of(node: Node) -> Layout:
        return groups[node].members[node]

    for node in nodes:
        tensors = [n for n in node.all_input_nodes if isinstance(n.meta.get("val"), Tensor | tuple)]
        varying = [operand for operand in tensors if not is_plain_weight(operand)]
        tracked = [operand for operand in varying if operand in groups]
        try:
            if mixes_channels(node) and varying == [node.args[0]]:
                shape = shape_of(node)
                axis = len(shape) - (1 if op_name(node) == "linear" else 3)
                for source in tracked:
                    groups[source].readers.append(node)
                    groups[source].pinned |= layout_of(source).axis != axis
                groups[node] = ChannelGroup({node: Layout(axis, shape[axis])})
                continue
            layouts = {_passed_on(node, layout_of(source), source) for source in tracked}
        except Mismatch:
            layouts = {None}
        if tracked == varying and len(layouts) == 1 and (layout := layouts.pop()):
            group = groups[node] = groups[tracked[0]]
            for other in {groups[source] for source in tracked} - {group}:
                group.members |= other.members
                group.readers += other.readers
                group.pinned |= other.pinned
                groups |= dict.fromkeys(other.members, group)
            group.members[node] = layout
        elif not (op_name(node) == "sym_size" and node.args[1] == 0):
            for source in tracked:
                groups[source].pinned = True
    return [group for group in dict.fromkeys(groups.values()) if not group.pinned]
