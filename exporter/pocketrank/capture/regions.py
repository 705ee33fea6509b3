"""Finds each stretch of the graph where one activation is contracted with constant factors."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from pocketrank.capture.constants import Constants
from pocketrank.capture.describe import describe
from pocketrank.capture.network import Mismatch, Network
from pocketrank.capture.rules import CONTRACTIONS, Call, is_reshape
from pocketrank.capture.shapes import shape_of
from pocketrank.graph.ops import PERMUTES, WEIGHTED, op_name
from pocketrank.ir import Indices, Spec, common_prefix

ACTIVATIONS = {
    *("relu", "relu6", "hardtanh", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish"),
    *("sigmoid", "hardsigmoid", "hardswish", "tanh", "softplus", "clamp", "clamp_min", "abs"),
}
STARTS = {*CONTRACTIONS, "embedding"}


@dataclass(eq=False)
class Layer:
    """`nodes` take `source` to the layer's result, by way of `activations` after the bias.

    With a `producer`, the input may arrive in that layer's own index order: `from_producer` gives
    this layer's indices for each output index of the producer.
    """

    name: str
    spec: Spec
    tensors: list[Tensor | None]
    source: Node
    nodes: list[Node]
    activations: list[Node] = field(default_factory=list)
    producer: "Layer | None" = None
    from_producer: dict[int, Indices] = field(default_factory=dict)


def _only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _module_calls(node: Node) -> list[tuple[str, str]]:
    return [(call, path) for call, (path, _) in node.meta.get("nn_module_stack", {}).items()]


def _owner(node: Node) -> tuple[str, str] | None:
    return next(reversed(_module_calls(node)), None)


def _is_connected(spec: Spec) -> bool:
    reached = set(spec.factors[0])
    for _ in spec.factors:
        reached.update(*(factor for factor in spec.factors if reached & set(factor)))
    return reached == set(spec.holders)


class RegionFinder:
    def __init__(
        self, nodes: Sequence[Node], constants: Constants, batch: int, prune: bool
    ) -> None:
        self.constants, self.batch, self.prune = constants, batch, prune
        self.starts = [n for n in nodes if op_name(n) in STARTS and n not in constants.nodes]
        self.taken: set[Node] = set()
        # Where a stretch with several factors had to stop, and why.
        self.reasons: dict[Node, str] = {}
        self.factors_by_owner: Counter[object] = Counter()
        for node in self.starts:
            with suppress(Mismatch):
                network = self._step(node, self._activation_of(node), None)
                self.factors_by_owner[_owner(node)] += len(network.factors)

    def _activation_of(self, node: Node) -> Node:
        varying = [
            operand
            for operand in node.all_input_nodes
            if operand not in self.constants.nodes and isinstance(operand.meta.get("val"), Tensor)
        ]
        if len(varying) != 1:
            raise Mismatch("not exactly one activation")
        return varying[0]

    def _step(self, node: Node, previous: Node, state: Network | None) -> Network:
        if node.target is operator.getitem and state and node.args[1] == 0:
            return state  # A decomposed batch norm returns a tuple.

        def operand(argument: Any) -> Network:
            if argument is not previous:
                return self.constants.network(argument)
            return state.copy() if state else Network.activation(shape_of(previous))

        network = Call(node, operand, self.constants.value).apply()
        result = node.meta["val"]
        if network.source is None or getattr(result, "dtype", torch.float32) != torch.float32:
            raise Mismatch("the activation is not an operand, or not fp32")
        return network

    def _follow(self, source: Node, first: Node) -> Iterator[tuple[Node, Network]]:
        previous, state, last_contraction = source, None, None
        node: Node | None = first
        while node is not None and node not in self.taken:
            if op_name(node) in STARTS:
                owners = {_owner(node), _owner(last_contraction or node)}
                # A module that holds several factors is a whole layer, and mixes with no other.
                if len(owners) > 1 and any(self.factors_by_owner[owner] > 1 for owner in owners):
                    return
                last_contraction = node
            try:
                state = self._step(node, previous, state)
            except Mismatch as reason:
                self._note(node, state, str(reason))
                return
            yield node, state
            for user in node.users if len(node.users) > 1 else ():
                self._note(user, state, "the value between two factors is used twice")
            previous, node = node, _only_user(node)

    def _note(self, node: Node, state: Network | None, reason: str) -> None:
        """Two weights with no bias between them look like the factors of one layer."""
        has_weight = (
            op_name(node) in {*WEIGHTED, *STARTS}
            and node.all_input_nodes[-1] in self.constants.nodes
        )
        if has_weight and state and state.factors and not state.biases:
            self.reasons.setdefault(node, reason)

    def _entries(self, start: Node) -> list[tuple[Node, Node]]:
        """Places to begin, earliest first: the views before `start` belong to the layer too."""
        entries = [(self._activation_of(start), start)]
        while True:
            view = entries[0][0]
            is_view = is_reshape(view) or op_name(view) in PERMUTES
            if (
                not is_view
                or view in self.taken
                or not _only_user(view)
                or op_name(start) == "embedding"
            ):
                return entries
            entries.insert(0, (view.all_input_nodes[0], view))

    def _longest_layer(self, source: Node, first: Node, start: Node) -> Layer | None:
        path = list(self._follow(source, first))
        nodes = [node for node, _ in path]
        while start in nodes:
            contractions = [node for node in nodes if op_name(node) in STARTS]
            try:
                shape_of(nodes[-1])
                spec, tensors = describe(path[len(nodes) - 1][1], self.batch, self.prune)
                if _is_connected(spec) or len(set(map(_owner, contractions))) == 1:
                    shared = common_prefix(map(_module_calls, contractions))
                    name = shared[-1][1] if shared else ""
                    return Layer(name or start.name, spec, tensors, source, nodes)
            except Mismatch as reason:
                factors = path[len(nodes) - 1][1].factors
                if (
                    nodes[-1] is contractions[-1]
                    and sum(f.tensor.squeeze().ndim > 1 for f in factors) > 1
                ):
                    self.reasons.setdefault(nodes[-1], str(reason))
            nodes.pop()
        return None

    def _layer_at(self, start: Node) -> Layer | None:
        try:
            entries = self._entries(start)
        except Mismatch:
            return None
        found = [layer for entry in entries if (layer := self._longest_layer(*entry, start))]
        return max(found, key=lambda layer: (layer.nodes[-1], len(layer.nodes)), default=None)

    def _take_activations(self, layer: Layer, owner: object) -> None:
        while node := _only_user(layer.nodes[-1]):
            if op_name(node) in ACTIVATIONS and len(node.all_input_nodes) == 1:
                layer.activations.append(node)
            elif not is_reshape(node):
                break
            layer.nodes.append(node)
        # Reshapes in another module prepare that module's input.
        while is_reshape(layer.nodes[-1]) and owner not in _module_calls(layer.nodes[-1]):
            layer.nodes.pop()

    def find(self) -> list[Layer]:
        layers: dict[Node, Layer] = {}
        for start in self.starts:
            layer = None if start in self.taken else self._layer_at(start)
            if layer is None:
                continue
            producer = layers.get(layer.source) if _only_user(layer.source) else None
            if producer and len(producer.spec.factors) > 1:
                link(producer, layer)
            # An ordinary layer stays as it is, unless it can absorb its producer's transpose.
            is_ordinary = len(layer.spec.factors) == 1 and op_name(start) not in (
                "einsum",
                "tensordot",
            )
            if is_ordinary and not layer.producer:
                continue
            self._take_activations(layer, _owner(start))
            self.taken.update(layer.nodes)
            layers[layer.nodes[-1]] = layer
        return list(layers.values())


def link(producer: Layer, consumer: Layer) -> None:
    """Split the consumer's input indices so that it can read the producer's in any order."""
    given, wanted = producer.spec, consumer.spec
    if (
        given.windows
        or wanted.windows
        or wanted.rows
        or given.dynamic_batch != wanted.dynamic_batch
    ):
        return
    sizes = list(wanted.sizes)
    parts: dict[int, Indices] = dict.fromkeys(wanted.inputs, ())
    mapping: dict[int, Indices] = dict.fromkeys(given.outputs, ())
    ours = [[index, given.sizes[index]] for index in given.outputs]
    theirs = [[index, wanted.sizes[index]] for index in wanted.inputs]
    while ours and theirs:
        common = min(ours[0][1], theirs[0][1])
        if ours[0][1] % common or theirs[0][1] % common:
            return
        mapping[ours[0][0]] += (len(sizes),)
        parts[theirs[0][0]] += (len(sizes),)
        sizes.append(common)
        for pending in (ours, theirs):
            pending[0][1] //= common
            if pending[0][1] == 1:
                pending.pop(0)
    consumer.spec = wanted.substituted(parts, sizes)
    consumer.producer, consumer.from_producer = producer, mapping
