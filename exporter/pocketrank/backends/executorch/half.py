"""Makes a lowered graph compute in fp16, between fp32 inputs and outputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from pocketrank.lowering.builder import aten

# ExecuTorch sums their squares in the input's own type, which overflows fp16.
_NORMS = (aten.layer_norm.default, aten.group_norm.default)
_NORMS_WITH_STATISTICS = (aten.native_layer_norm.default, aten.native_group_norm.default)


def _narrow_for_users(node: Node, after: Node) -> None:
    with node.graph.inserting_after(after):
        half = node.graph.call_function(aten.to.dtype, (node, torch.float16))
    node.replace_all_uses_with(half, lambda user: user is not half)


def _widened(value: Node, before: Node) -> Node:
    with value.graph.inserting_before(before):
        return value.graph.call_function(aten.to.dtype, (value, torch.float32))


def _keep_in_fp32(norm: Any) -> None:
    norm.args = map_arg(
        norm.args, lambda value: value if "sym_size" in value.name else _widened(value, norm)
    )
    for result in [norm] if norm.target in _NORMS else list(norm.users):
        _narrow_for_users(result, result)


def compute_in_fp16(module: GraphModule, example: Sequence[Tensor]) -> None:
    graph: Any = module.half().graph
    for node in graph.nodes:
        node.args, node.kwargs = map_aggregate(
            (node.args, node.kwargs), lambda a: torch.float16 if a is torch.float32 else a
        )
    for node in [node for node in graph.nodes if node.target in _NORMS + _NORMS_WITH_STATISTICS]:
        _keep_in_fp32(node)
    placeholders = graph.find_nodes(op="placeholder")
    for node, tensor in zip(placeholders, example, strict=True):
        if tensor.is_floating_point():
            _narrow_for_users(node, placeholders[-1])
    module.recompile()
    output = graph.output_node()
    results = zip(output.args[0], module(*example), strict=True)
    widened = [_widened(node, output) if x.is_floating_point() else node for node, x in results]
    output.args = (tuple(widened),)
    module.recompile()
