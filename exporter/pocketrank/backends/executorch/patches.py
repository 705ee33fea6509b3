"""Every change to the internals of ExecuTorch's XNNPACK delegate."""

from collections import Counter
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack._passes import XNNPACKPassManager
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.serialization import xnnpack_graph_serialize
from executorch.backends.xnnpack.serialization.xnnpack_graph_schema import XNNStaticTranspose

XNNPACK_MAX_RANK = 6


# The delegate's passes that matter only if an op's name holds one of these words.
OCCASIONAL_PASSES = {
    "ConvertToUpsampleBilinear2d": ("index",),
    "ConvertToSDPAPass": ("softmax",),
    "FuseBatchNormPass": ("batch_norm",),
    "DecomposeBatchNorm": ("batch_norm",),
    "DecomposeConcatenate": ("cat",),
    "InsertPadQDQPass": ("quantize",),
    "Conv1dUnsqueezePass": ("conv", "batch_norm"),
    "PReLUReshapePass": ("prelu",),
}


def _read_ids(operation: Any) -> list[str]:
    return [name for name in vars(operation) if name.endswith("_id") and "output" not in name]


def _cancel_transposes(graph: Any) -> None:
    """Drop pairs of transposes that undo each other.

    The delegate wraps each conv in transposes to channels-last and back, even when the graph has
    just come from channels-last, and has no pass that removes them.
    """

    operations = [node.xnode_union for node in graph.xnodes]
    transposes = {op.output_id: op for op in operations if isinstance(op, XNNStaticTranspose)}
    makers = {getattr(op, "output_id", None): op for op in operations}
    for second in transposes.values():
        first = transposes.get(second.input_id)
        if not first or [first.perm[axis] for axis in second.perm] != sorted(second.perm):
            continue
        if second.output_id in graph.output_ids:
            if first.input_id not in makers or first.input_id in graph.output_ids:
                continue
            makers[first.input_id].output_id = second.output_id
            old, new, second.output_id = first.input_id, second.output_id, None
        else:
            old, new = second.output_id, first.input_id
        for operation in operations:
            for name in _read_ids(operation):
                if getattr(operation, name) == old:
                    setattr(operation, name, new)
    readers = Counter(getattr(op, name) for op in operations for name in _read_ids(op))
    readers.update(graph.output_ids)
    for node in graph.xnodes[::-1]:
        operation = node.xnode_union
        if isinstance(operation, XNNStaticTranspose) and not readers[operation.output_id]:
            readers[operation.input_id] -= 1
            graph.xnodes.remove(node)


def _needed_passes(program: Any, passes: Any = None) -> Any:
    """Each pass traces the graph again, and two first spend seconds exporting their patterns."""

    manager = XNNPACKPassManager(program, passes)
    names = " ".join(getattr(node.target, "__name__", "") for node in program.graph.nodes)
    manager.passes = [
        step
        for step in manager.passes
        if any(word in names for word in OCCASIONAL_PASSES.get(step.__name__, [""]))
    ]
    return manager


class RankAwarePartitioner(XnnpackPartitioner):  # type: ignore[misc]
    """The stock one delegates tensors of any rank, and the file then fails to load."""

    def get_matched_nodes_from_configs(self, program: Any) -> list[Any]:
        def fits(node: Any) -> bool:
            values = [part.meta.get("val") for part in (node, *node.all_input_nodes)]
            return all(getattr(value, "ndim", 0) <= XNNPACK_MAX_RANK for value in values)

        matches = super().get_matched_nodes_from_configs(program)
        return [nodes for nodes in matches if all(map(fits, nodes))]


def _tidy_and_serialize(graph: Any, data: bytearray) -> Any:
    _cancel_transposes(graph)
    return xnnpack_graph_serialize.serialize_xnnpack_binary(graph, data)


def patched() -> AbstractContextManager[object]:
    changes: dict[str, Any] = {
        "serialize_xnnpack_binary": _tidy_and_serialize,
        "XNNPACKPassManager": _needed_passes,
    }
    return patch.multiple(xnnpack_preprocess, **changes)
