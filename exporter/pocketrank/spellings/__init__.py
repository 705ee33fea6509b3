"""Other ways to write the operations that some converter lacks, or gets wrong.

A backend names those that it always needs. The rest are tried when a file fails.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx import GraphModule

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


def _name(target: Any) -> str:
    return str(target).split(".")[1] if str(target).startswith("aten.") else ""


def fallback_for(target: Any) -> Spelling | None:
    """Ours, or else PyTorch's own decomposition."""
    return SPELLINGS.get(_name(target)) or decomposition_table.get(target)


def _join_log_of_sigmoid(module: GraphModule) -> None:
    """A runtime's sigmoid is exactly 0 far sooner than PyTorch's."""
    for node in module.graph.find_nodes(op="call_function", target=aten.log.default):
        if node.args[0].target is aten.sigmoid.default:
            node.target, node.args = aten.log_sigmoid.default, node.args[0].args


def respell(module: GraphModule, names: Collection[str]) -> None:
    """A name is that of an op, such as `topk`, or of one overload, such as `aten.add.Tensor`."""
    _join_log_of_sigmoid(module)
    names = {*names, *_ALWAYS}
    targets = {node.target for node in module.graph.nodes if node.op == "call_function"}
    chosen = {t: fallback_for(t) for t in targets if _name(t) in names or str(t) in names}
    replace_ops(module, {target: spelling for target, spelling in chosen.items() if spelling})
