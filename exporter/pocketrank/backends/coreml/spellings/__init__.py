"""Respells, in plain PyTorch, the ops that coremltools gets wrong or does not know.

Spellings are decompositions, so they also reach in-place ops and each other's results. One that
returns `NotImplemented` leaves the call as it is.
"""

from collections import ChainMap
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY
from coremltools.converters.mil.frontend.torch.utils import sanitize_op_kind
from torch.export import ExportedProgram

from pocketrank.backends.coreml.spellings import (
    arithmetic,
    indexing,
    layers,
    reductions,
    resizing,
    windows,
)
from pocketrank.graph.replace import with_fallback

aten = torch.ops.aten

GROUPS = (arithmetic, indexing, layers, reductions, resizing, windows)
# For these, PyTorch's own decomposition is right where coremltools' translation is not.
MISTRANSLATED = (
    *(aten.baddbmm, aten.cosine_similarity, aten.cross, aten.hstack),
    *(aten.linalg_matrix_norm, aten.linalg_norm, aten.meshgrid, aten.narrow, aten.nan_to_num),
    *(aten.norm, aten.repeat_interleave, aten.threshold, aten.tile, aten.tril, aten.triu),
    *(aten.nll_loss_nd, aten.mse_loss, aten.one_hot, aten.roll, aten.fill, aten.unflatten),
    *(aten.std, aten.var),
)


def _is_translated(op: Any) -> bool:
    return sanitize_op_kind(op.name()) in _TORCH_OPS_REGISTRY.name_to_func_mapping


def _overloads(key: Any) -> list[Any]:
    if not hasattr(key, "overloads"):
        return [key]
    overloads = (getattr(key, name) for name in key.overloads())
    return [
        op
        for op in overloads
        if torch._C._dispatch_has_kernel(op.name()) and not op._schema.is_mutable
    ]


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    table = {
        op: decomposition
        for op, decomposition in torch.export.default_decompositions().items()
        if op.overloadpacket in MISTRANSLATED or not _is_translated(op)
    }
    for key, spelling in ChainMap(*(group.SPELLINGS for group in GROUPS)).items():
        for op in _overloads(key):
            table[op] = with_fallback(table[op], spelling) if op in table else spelling
    return table


def _write_out_defaults(node: torch.fx.Node) -> None:
    """torch.export leaves out trailing defaults, which many translations count on."""
    if schema := getattr(node.target, "_schema", None):
        left_out = [one for one in schema.arguments[len(node.args) :] if not one.kwarg_only]
        options = dict(node.kwargs)
        node.args += tuple(options.pop(one.name, one.default_value) for one in left_out)
        node.kwargs = options


def respelled(exported: ExportedProgram) -> ExportedProgram:
    exported = exported.run_decompositions(dict(_decompositions()))
    for node in exported.graph.nodes:
        _write_out_defaults(node)
    return exported
