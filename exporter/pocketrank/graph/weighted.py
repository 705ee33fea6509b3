"""The operations of a graph that hold stored weights."""

from collections import Counter
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node

from pocketrank.graph.ops import CONVS, WEIGHTED, op_name


@dataclass(frozen=True, eq=False)
class WeightedOp:
    node: Node
    # By the names of their buffers. Only a recurrent layer has several.
    weights: dict[str, Tensor]
    bias: Tensor | None
    # A conv or linear layer whose weight and bias are constants.
    is_affine: bool
    # Whether its constants are its alone, and so may be rescaled.
    owns_weights: bool

    @property
    def kind(self) -> str:
        return op_name(self.node)

    @property
    def weight(self) -> Tensor:
        return next(iter(self.weights.values()))

    @property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.weights.values())

    @property
    def source(self) -> Node:
        return self.node.all_input_nodes[0]

    @property
    def is_conv(self) -> bool:
        return self.kind in CONVS

    @property
    def groups(self) -> Any:
        return self.node.args[6] if self.is_conv and len(self.node.args) > 6 else 1

    @property
    def channel_axis(self) -> int:
        """Of an affine stage's input and output, counted from the end."""
        return 1 - self.weight.ndim


def weighted_ops(module: GraphModule) -> dict[Node, WeightedOp]:
    found, uses, constants = {}, Counter[object](), dict[Any, Any]()
    for node in module.graph.find_nodes(op="get_attr"):
        uses[node.target] += len(node.users)
        constants[node] = attrgetter(node.target)(module)
    for node in module.graph.nodes:
        if op_name(node) not in WEIGHTED:
            continue
        own = {
            n: constants[n] for n in node.all_input_nodes if isinstance(constants.get(n), Tensor)
        }
        weights = {str(n.target): x for n, x in own.items() if x.ndim > 1 and x.is_floating_point()}
        if not weights:
            continue
        is_affine = op_name(node) in {"linear", *CONVS} and node.args[0] not in own
        is_affine = is_affine and all(part is None or part in own for part in node.args[1:3])
        bias = own.get(node.args[2]) if is_affine and len(node.args) > 2 else None
        owns = is_affine and all(uses[constant.target] == 1 for constant in own)
        found[node] = WeightedOp(node, weights, bias, is_affine, owns)
    return found


def set_constant(node: Node, place: int, tensor: Tensor) -> None:
    """Makes one argument of the node a stored tensor of its own."""
    module, name = node.graph.owning_module, f"{node.name}_argument{place}"
    assert module
    module.register_buffer(name, tensor)
    with node.graph.inserting_before(node):
        node.args = (*node.args[:place], node.graph.get_attr(name), *node.args[place + 1 :])


def drop_unread(module: GraphModule) -> None:
    module.graph.eliminate_dead_code()
    read = {node.target for node in module.graph.find_nodes(op="get_attr")}
    for name in [name for name, _ in module.named_buffers(recurse=False) if name not in read]:
        delattr(module, name)
    module.recompile()
