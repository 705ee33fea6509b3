"""Other ways to write the operations that some converter lacks, or gets wrong.

A backend names those that it always needs. The rest are tried when a file fails.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx import GraphModule, Node

from pocketrank.graph.ops import op_name
from pocketrank.graph.replace import Spelling, replace_ops
from pocketrank.spellings import attention, elementwise, indexing, layers, norms, resizing, scans

aten = torch.ops.aten
SPELLINGS: dict[str, Spelling] = {
    name: spelling
    for family in (attention, elementwise, indexing, layers, norms, resizing, scans)
    for name, spelling in family.SPELLINGS.items()
}
# Converters lack these, or drop the antialiasing without a word.
_ALWAYS = (
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "hypot", "copysign"),
    *("cumprod", "cummax", "cummin", "logcumsumexp", "bilinear", "cdist"),
)


def fallback_for(node: Node) -> Spelling | None:
    """Ours, or else PyTorch's own decomposition."""
    target: Any = node.target
    return SPELLINGS.get(op_name(node)) or decomposition_table.get(target)


def _join_log_of_sigmoid(module: GraphModule) -> None:
    """A runtime's sigmoid is exactly 0 far sooner than PyTorch's."""
    for node in module.graph.find_nodes(op="call_function", target=aten.log.default):
        if node.args[0].target is aten.sigmoid.default:
            node.target, node.args = aten.log_sigmoid.default, node.args[0].args


def respell(module: GraphModule, names: Collection[str]) -> None:
    _join_log_of_sigmoid(module)
    chosen = {
        op_name(n): fallback_for(n) for n in module.graph.nodes if op_name(n) in {*names, *_ALWAYS}
    }
    replace_ops(module, {name: spelling for name, spelling in chosen.items() if spelling})
