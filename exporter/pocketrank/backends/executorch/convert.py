"""Hands a lowered graph to the vendor's converter."""

from dataclasses import replace
from typing import Any

from executorch.exir import (
    EdgeCompileConfig,
    ExecutorchBackendConfig,
    to_edge_transform_and_lower,
)
from executorch.exir.passes import MemoryPlanningPass
from torch.backends import mkldnn, nnpack

from pocketbench.errors import PocketError
from pocketrank.backends.base import Conversion
from pocketrank.backends.executorch.patches import RankAwarePartitioner, patched
from pocketrank.lowering.recurrence import scan, unroll, use_loops
from pocketrank.nn.cells import recur

CACHE_LINE = 64


def _require_every_batch(method: Any, job: Conversion) -> None:
    """Any pass can narrow the batch's range without a word, and memory is planned for the rest."""
    for number, dynamic in zip(method.inputs, job.dynamic_shapes() or (), strict=False):
        if dynamic and (most := method.values[number].val.sizes[0]) < dynamic[0].max:
            raise PocketError(f"ExecuTorch caps this model's batch at {most}. Export a fixed one.")


# PyTorch picks these for convs from a batch of 16, so a trace would cap a dynamic batch at 15.
@mkldnn.flags(enabled=False)
@nnpack.flags(enabled=False)
def convert(job: Conversion) -> None:
    if job.int8:
        from pocketrank.backends.executorch.quantize import quantize

        use_loops(job.module, recur)
        job = replace(job, module=quantize(job.exported(), job.int8))
    # The runtime does not resize the state that a scan carries.
    use_loops(job.module, unroll if any(job.batched) else scan)
    exported = job.exported()
    # Its check runs the graph, which can fix a dynamic batch at the example's.
    checking = EdgeCompileConfig(_check_ir_validity=not any(job.batched))
    with patched():
        edge = to_edge_transform_and_lower(
            exported, partitioner=[RankAwarePartitioner()], compile_config=checking
        )
    config = ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(alignment=CACHE_LINE))
    program = edge.to_executorch(config)
    _require_every_batch(program.executorch_program.execution_plan[0], job)
    with job.path.open("wb") as stream:
        program.write_to_file(stream)
