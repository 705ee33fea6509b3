"""Hands a lowered graph to the vendor's converter."""

import onnxscript.function_libs.torch_lib.ops  # noqa: F401  # Loaded before the first export.
import torch
from onnx_ir.passes import common as passes

from pocketrank.backends.base import Conversion
from pocketrank.backends.onnx.patches import patched
from pocketrank.lowering.recurrence import KINDS, scan, use_loops


def convert(job: Conversion) -> None:
    use_loops(job.module, scan, native=KINDS.values())
    with patched():
        program = torch.onnx.export(
            job.exported(),
            input_names=job.input_names,
            output_names=job.output_names,
            dynamic_shapes=job.dynamic_shapes(),
            verbose=False,
        )
    assert program is not None
    if job.half:
        from pocketrank.backends.onnx.half import store_weights_as_fp16

        store_weights_as_fp16(program.model.graph, job.half)
    # The exporter's notes hold stack traces, with the paths of the machine that it ran on.
    passes.ClearMetadataAndDocStringPass()(program.model)
    for value in [*program.model.graph.inputs, *program.model.graph.initializers.values()]:
        value.metadata_props.clear()
    content = program.model_proto.SerializeToString()
    if job.int8:
        from pocketrank.backends.onnx.quantize import quantize

        content = quantize(content, job.int8)
    job.path.write_bytes(content)
    if job.sparse:
        from pocketrank.backends.onnx.sparse import sparsify

        sparsify(job.path)
