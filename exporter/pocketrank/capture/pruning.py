"""Removes channels that nothing reads or that never change, leaving the function as it was."""

from math import nan
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from pocketrank.capture.channels import (
    LAYERS,
    ChannelGroup,
    Layout,
    channel_groups,
    is_depthwise,
    mixes_channels,
)
from pocketrank.capture.constants import Constants
from pocketrank.capture.rules import is_reshape
from pocketrank.capture.shapes import at_batch, shape_of
from pocketrank.graph.ops import BATCH_NORMS, named_arguments, op_name
from pocketrank.graph.passes import has_shapes, needs


def _along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return vector.reshape(-1, *[1] * (rank - axis - 1))


class _Pruner:
    def __init__(self, module: GraphModule) -> None:
        self.module, self.constants = module, Constants(module)

    def is_plain_weight(self, node: Node) -> bool:
        """False for a weight rebuilt from smaller factors, which must stay in factors."""
        if node not in self.constants.nodes:
            return False
        sizes = [factor.tensor.numel() for factor in self.constants.network(node).factors]
        return bool(max(sizes) == node.meta["val"].numel())

    def get(self, node: Node, name: str) -> Any:
        operand = named_arguments(node)[name]
        return None if operand is None else self.constants.value(operand)

    def put(self, node: Node, **values: Any) -> None:
        named = named_arguments(node)
        for name, value in values.items():
            named[name] = self.constants.add(value, node) if isinstance(value, Tensor) else value
        positional = [a.name for a in node.target._schema.arguments if not a.kwarg_only]  # type: ignore[union-attr]
        node.args = tuple(named.pop(name) for name in positional)
        node.kwargs = named

    def _probe(self, node: Node, layout: Layout, values: dict[Node, Any]) -> Any:
        """The node's value, with NaN wherever it depends on the model's input."""
        if mixes_channels(node):
            shape = [at_batch(size, 1) for size in shape_of(node)]
            weight, bias = self.get(node, "weight"), self.get(node, "bias")
            fixed = torch.where(weight.flatten(1).any(1), nan, 0.0 if bias is None else bias)
            return _along(fixed, layout.axis, len(shape)).expand(shape)
        if is_reshape(node):
            return values[node.all_input_nodes[0]].reshape([at_batch(n, 1) for n in shape_of(node)])
        arguments: Any
        arguments, options = map_arg(
            (node.args, node.kwargs),
            lambda n: values[n] if n in values else self.constants.value(n),
        )
        # NaN times zero is NaN, but a channel that is multiplied by zero is known.
        if op_name(node) == "mul":
            first, second = map(torch.as_tensor, arguments)
            return torch.where((first == 0) | (second == 0), 0.0, first * second)
        if (is_depthwise(node) or op_name(node) in BATCH_NORMS) and arguments[1] is not None:
            source, weight, *rest = arguments
            alive = _along(weight.reshape(len(weight), -1).any(1), 1, source.dim())
            arguments = (torch.where(alive, source, 0.0), weight, *rest)
        return node.target(*arguments, **options)  # type: ignore[operator]

    def _spare(self, reader: Node, value: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """The channels that this layer can do without, and the constants that they feed it."""
        weight = self.get(reader, "weight")
        unread = ~weight.reshape(len(weight), layout.count, -1).any(2).any(0)
        places = value.movedim(layout.axis, 0).reshape(layout.count, layout.repeat, -1)
        constant = (places == places[..., :1]).flatten(1).all(1)
        if named_arguments(reader).get("padding", "valid") not in ("valid", [0], [0, 0]):
            constant &= (places == 0).flatten(1).all(1)  # Only zeros look the same as padding.
        return unread | constant, torch.where(constant[:, None], places[..., 0], 0.0)

    def _narrow(self, node: Node, layout: Layout, keep: Tensor) -> None:
        kept, name = keep.repeat_interleave(layout.repeat), op_name(node)
        if name in LAYERS or name in BATCH_NORMS:
            names = {"weight", "bias", "running_mean", "running_var"} & {*named_arguments(node)}
            tensors = {name: self.get(node, name) for name in sorted(names)}
            self.put(node, **{n: t[kept] for n, t in tensors.items() if t is not None})
            if is_depthwise(node):
                self.put(node, groups=int(kept.sum()))
        elif is_reshape(node):
            rank, source = len(shape_of(node)), node.args[0]
            node.target, node.kwargs = torch.ops.aten.flatten.using_ints, {}
            node.args = (source, rank - 1, -1)
        elif name in ("mul", "add"):
            axis = layout.axis - len(shape_of(node))
            for place, operand in list(named_arguments(node).items())[:2]:
                value = self.constants.value(operand) if operand in self.constants.nodes else None
                if value is not None and value.dim() >= -axis and value.shape[axis] > 1:
                    self.put(node, **{place: value.index_select(axis, kept.nonzero()[:, 0])})
        if isinstance(node.meta["val"], Tensor):
            node.meta["val"] = node.meta["val"].narrow(layout.axis, 0, int(kept.sum()))

    def shrink(self, group: ChannelGroup) -> bool:
        values: dict[Node, Any] = {}
        for node in sorted(group.members):
            values[node] = self._probe(node, group.members[node], values)
        sources = [reader.all_input_nodes[0] for reader in group.readers]
        layouts = [group.members[source] for source in sources]
        spares = list(map(self._spare, group.readers, map(values.__getitem__, sources), layouts))
        keep = ~torch.stack([spare for spare, _ in spares]).all(0)
        keep[0] |= not keep.any()  # No format takes an empty tensor.
        if keep.all():
            return False
        for reader, layout, (_, constant) in zip(group.readers, layouts, spares, strict=True):
            weight, bias = self.get(reader, "weight"), self.get(reader, "bias")
            kept = keep.repeat_interleave(layout.repeat)
            sums = weight.reshape(len(weight), len(kept), -1).sum(2)
            shift = sums[:, ~kept] @ constant.flatten()[~kept]
            self.put(reader, weight=weight[:, kept])
            if shift.any():
                self.put(reader, bias=shift if bias is None else bias + shift)
        # Last first, so that each node is judged while its source still has the old shape.
        for node in sorted(group.members, reverse=True):
            self._narrow(node, group.members[node], keep)
        return True

    def fold_gate(self, gate: Node) -> None:
        """Move a per-channel factor into the weights of the layer that reads it."""
        source, factor = gate.args
        if (
            len(gate.users) != 1
            or factor not in self.constants.nodes
            or source in self.constants.nodes
        ):
            return
        (reader,) = gate.users
        if not mixes_channels(reader) or not self.is_plain_weight(
            named_arguments(reader)["weight"]
        ):
            return
        scale, weight = self.constants.value(factor), self.get(reader, "weight")
        is_per_channel = scale.numel() == weight.shape[1] and scale.dim() >= weight.dim() - 1
        if is_per_channel and scale.shape[1 - weight.dim()] == scale.numel():
            self.put(reader, weight=weight * _along(scale, 1, weight.dim()))
            reader.replace_input_with(gate, source)  # type: ignore[arg-type]


@needs(has_shapes)
def prune(module: GraphModule) -> None:
    """Changes the graph in place. Each removal can expose more, so it repeats until none does."""
    pruner, changed = _Pruner(module), True
    for gate in module.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
        pruner.fold_gate(gate)
    while changed:
        module.graph.eliminate_dead_code()
        nodes = [node for node in module.graph.nodes if node not in pruner.constants.nodes]
        groups = channel_groups(nodes, pruner.is_plain_weight)
        changed = sum(pruner.shrink(group) for group in groups if group.readers) > 0
    module.delete_all_unused_submodules()
