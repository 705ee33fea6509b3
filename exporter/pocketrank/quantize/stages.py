"""The values that flow through the stages of a lowered graph: its operations with weights."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from pocketrank.graph.ops import LOOKUPS, op_name
from pocketrank.quantize.regions import Role, Step, narrow_steps, roles

aten = torch.ops.aten
Samples = Sequence[Sequence[Tensor]]

_ROLE_OF = roles(
    clips="relu relu6 hardtanh max_pool2d getitem",
    moves="reshape view permute transpose flatten squeeze unsqueeze contiguous clone dropout",
    bridges="add sub mul cat pad slice select split chunk split_with_sizes mean avg_pool2d "
    "adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d leaky_relu hardswish hardsigmoid "
    "sigmoid silu gelu tanh",
)


def only_moves(node: Node) -> bool:
    return _ROLE_OF.get(op_name(node)) is Role.MOVE or op_name(node) == "max_pool2d"


def operands(node: Node) -> list[Node]:
    """The values that it computes on: no constants, sizes or ids."""
    if op_name(node) in LOOKUPS:
        return []
    is_unary = _ROLE_OF.get(op_name(node)) in (Role.CLIP, Role.MOVE)
    sources = node.all_input_nodes[:1] if is_unary else node.all_input_nodes
    return [n for n in sources if n.op != "get_attr" and op_name(n) != "sym_size"]


def narrow_nodes(
    nodes: Iterable[Node], stages: Collection[Node], is_barred: Callable[[Node], bool]
) -> set[Node]:
    """The `stages`, and the operations between them that are not barred."""

    def role(node: Node) -> Role:
        if node in stages:
            return Role.STAGE
        return Role.FLOAT if is_barred(node) else _ROLE_OF.get(op_name(node), Role.FLOAT)

    return narrow_steps({node: Step(role(node), operands(node), [node]) for node in nodes})


def is_real(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.numel() > 0
