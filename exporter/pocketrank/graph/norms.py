"""Batch norm as a scale and an offset, and its folding into the conv before it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from pocketrank.graph.ops import BATCH_NORMS, named_arguments, op_name
from pocketrank.graph.weighted import WeightedOp, drop_unread, set_constant, weighted_ops


def has_statistics(norm: Node) -> bool:
    named = named_arguments(norm)
    return not named.get("training") and named["running_mean"] is not None


def scale_and_offset(norm: Node, value: Callable[[Any], Tensor]) -> tuple[Tensor, Tensor]:
    named = named_arguments(norm)
    scale = torch.rsqrt(value(named["running_var"]) + named["eps"])
    scale = scale if named["weight"] is None else scale * value(named["weight"])
    shift = 0 if named["bias"] is None else value(named["bias"])
    return scale, shift - scale * value(named["running_mean"])


def foldable_norms(module: GraphModule) -> dict[WeightedOp, Node]:
    """The convs that feed nothing but a batch norm with stored statistics, each with that norm."""
    convs = [op for op in weighted_ops(module).values() if op.is_conv and op.is_affine]
    return {
        conv: norm
        for conv in convs
        for norm in conv.node.users
        if len(conv.node.users) == 1 and op_name(norm) in BATCH_NORMS and has_statistics(norm)
        if all(node.op == "get_attr" for node in norm.all_input_nodes[1:])
    }


def has_folded_norms(module: GraphModule) -> bool:
    return not foldable_norms(module)


def fold_norms(module: GraphModule, pairs: dict[WeightedOp, Node] | None = None) -> None:
    """By default, all that can be folded."""
    for conv, norm in (foldable_norms(module) if pairs is None else pairs).items():
        scale, offset = scale_and_offset(norm, lambda node: module.get_buffer(node.target))
        weight = conv.weight * scale.reshape(-1, *[1] * (conv.weight.ndim - 1))
        set_constant(conv.node, 1, weight)
        set_constant(conv.node, 2, offset if conv.bias is None else offset + scale * conv.bias)
        # Its functional form returns a tuple.
        for result in [norm] if op_name(norm) == "batch_norm" else list(norm.users):
            result.replace_all_uses_with(conv.node)
    drop_unread(module)
