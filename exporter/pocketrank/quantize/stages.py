"""The operations of a lowered graph that hold weights, and the values that flow through them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from pocketrank.capture.rules import op_name
from pocketrank.quantize.regions import Role, Step, narrow_steps, roles

aten = torch.ops.aten
Samples = Sequence[Sequence[Tensor]]

CONVS = {"conv1d", "conv2d", "conv3d"}
TRANSPOSED_CONVS = {"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}
MATMULS = {"matmul", "mm", "bmm", "addmm"}
LOOKUPS = {"embedding", "index", "index_select"}
LOOPS = {"recur", "lstm", "gru", "rnn_tanh", "rnn_relu"}
_WEIGHTED = {"linear"} | CONVS | TRANSPOSED_CONVS | MATMULS | LOOKUPS | LOOPS
_ROLE_OF = roles(
    clips="relu relu6 hardtanh max_pool2d getitem",
    moves="reshape view permute transpose flatten squeeze unsqueeze contiguous clone dropout",
    bridges="add sub mul cat pad slice select split chunk split_with_sizes mean avg_pool2d "
    "adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d leaky_relu hardswish hardsigmoid "
    "sigmoid silu gelu tanh",
)


def kind_of(node: Node) -> str:
    if node.op != "call_function":
        return ""
    return op_name(node) or getattr(node.target, "__name__", "").partition(".")[0]


@dataclass(frozen=True, eq=False)
class Stage:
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
        return kind_of(self.node)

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


def find_stages(module: GraphModule) -> dict[Node, Stage]:
    stages, uses, constants = {}, Counter[object](), dict[Any, Any]()
    for node in module.graph.find_nodes(op="get_attr"):
        uses[node.target] += len(node.users)
        constants[node] = attrgetter(node.target)(module)
    for node in module.graph.nodes:
        if kind_of(node) not in _WEIGHTED:
            continue
        own = {
            n: constants[n] for n in node.all_input_nodes if isinstance(constants.get(n), Tensor)
        }
        weights = {str(n.target): x for n, x in own.items() if x.ndim > 1 and x.is_floating_point()}
        if not weights:
            continue
        is_affine = kind_of(node) in {"linear", *CONVS} and node.args[0] not in own
        is_affine = is_affine and all(part is None or part in own for part in node.args[1:3])
        bias = own.get(node.args[2]) if is_affine and len(node.args) > 2 else None
        owns = is_affine and all(uses[constant.target] == 1 for constant in own)
        stages[node] = Stage(node, weights, bias, is_affine, owns)
    return stages


def only_moves(node: Node) -> bool:
    return _ROLE_OF.get(kind_of(node)) is Role.MOVE or kind_of(node) == "max_pool2d"


def operands(node: Node) -> list[Node]:
    """The values that it computes on: no constants, sizes or ids."""
    if kind_of(node) in LOOKUPS:
        return []
    is_unary = _ROLE_OF.get(kind_of(node)) in (Role.CLIP, Role.MOVE)
    sources = node.all_input_nodes[:1] if is_unary else node.all_input_nodes
    return [n for n in sources if n.op != "get_attr" and kind_of(n) != "sym_size"]


def narrow_nodes(
    nodes: Iterable[Node], stages: Collection[Node], is_barred: Callable[[Node], bool]
) -> set[Node]:
    """The `stages`, and the operations between them that are not barred."""

    def role(node: Node) -> Role:
        if node in stages:
            return Role.STAGE
        return Role.FLOAT if is_barred(node) else _ROLE_OF.get(kind_of(node), Role.FLOAT)

    return narrow_steps({node: Step(role(node), operands(node), [node]) for node in nodes})


def is_real(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.numel() > 0
