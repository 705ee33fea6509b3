"""Hands a lowered graph to the vendor's converter."""

from collections import Counter
from dataclasses import replace
from importlib import import_module
from typing import Any
from unittest.mock import patch

from pocketbench.errors import PocketError
from pocketrank.backends.base import Conversion

XNN = "executorch.backends.xnnpack"
XNNPACK_MAX_RANK = 6
CACHE_LINE = 64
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


def load() -> None:
    import_module(f"{XNN}.partition.xnnpack_partitioner")


def _read_ids(operation: Any) -> list[str]:
    return [name for name in vars(operation) if name.endswith("_id") and "output" not in name]


def _cancel_transposes(graph: Any) -> None:
    """Drop pairs of transposes that undo each other.

    The delegate wraps each conv in transposes to channels-last and back, even when the graph has
    just come from channels-last, and has no pass that removes them.
    """
    from executorch.backends.xnnpack.serialization.xnnpack_graph_schema import XNNStaticTranspose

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


def _partitioner() -> Any:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    def fits(node: Any) -> bool:
        values = [part.meta.get("val") for part in (node, *node.all_input_nodes)]
        return all(getattr(value, "ndim", 0) <= XNNPACK_MAX_RANK for value in values)

    class RankAwarePartitioner(XnnpackPartitioner):  # type: ignore[misc]
        """The stock one delegates tensors of any rank, and the file then fails to load."""

        def get_matched_nodes_from_configs(self, program: Any) -> list[Any]:
            matches = super().get_matched_nodes_from_configs(program)
            return [nodes for nodes in matches if all(map(fits, nodes))]

    return RankAwarePartitioner()


def _needed_passes(program: Any, passes: Any = None) -> Any:
    """Each pass traces the graph again, and two first spend seconds exporting their patterns."""
    from executorch.backends.xnnpack._passes import XNNPACKPassManager

    manager = XNNPACKPassManager(program, passes)
    names = " ".join(getattr(node.target, "__name__", "") for node in program.graph.nodes)
    manager.passes = [
        step
        for step in manager.passes
        if any(word in names for word in OCCASIONAL_PASSES.get(step.__name__, [""]))
    ]
    return manager


def _require_every_batch(method: Any, job: Conversion) -> None:
    """Any pass can narrow the batch's range without a word, and memory is planned for the rest."""
    for number, dynamic in zip(method.inputs, job.dynamic_shapes() or (), strict=False):
        if dynamic and (most := method.values[number].val.sizes[0]) < dynamic[0].max:
            raise PocketError(f"ExecuTorch caps this model's batch at {most}. Export a fixed one.")


def _write(job: Conversion) -> None:
    from executorch.backends.xnnpack import xnnpack_preprocess
    from executorch.exir import (
        EdgeCompileConfig,
        ExecutorchBackendConfig,
        to_edge_transform_and_lower,
    )
    from executorch.exir.passes import MemoryPlanningPass

    from pocketrank.lowering.recurrence import scan, unroll, use_loops
    from pocketrank.nn.cells import recur

    serialize = xnnpack_preprocess.serialize_xnnpack_binary

    def tidy_and_serialize(graph: Any, data: bytearray) -> Any:
        _cancel_transposes(graph)
        return serialize(graph, data)

    if job.int8:
        from pocketrank.backends.executorch.quantize import quantize

        use_loops(job.module, recur)  # A scan cannot be traced a second time.
        job = replace(job, module=quantize(job.exported(), job.int8))
    # The runtime does not resize the state that a scan carries.
    use_loops(job.module, unroll if any(job.batched) else scan)
    exported = job.exported()
    # Its check runs the graph, which can fix a dynamic batch at the example's.
    checking = EdgeCompileConfig(_check_ir_validity=not any(job.batched))
    with patch.multiple(
        xnnpack_preprocess,
        serialize_xnnpack_binary=tidy_and_serialize,
        XNNPACKPassManager=_needed_passes,
    ):
        edge = to_edge_transform_and_lower(
            exported, partitioner=[_partitioner()], compile_config=checking
        )
    config = ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(alignment=CACHE_LINE))
    program = edge.to_executorch(config)
    _require_every_batch(program.executorch_program.execution_plan[0], job)
    with job.path.open("wb") as stream:
        program.write_to_file(stream)


def convert(job: Conversion) -> None:
    from torch.backends import mkldnn, nnpack

    # PyTorch picks these for convs from a batch of 16, so a trace would cap a dynamic batch at 15.
    with mkldnn.flags(enabled=False), nnpack.flags(enabled=False):
        _write(job)
