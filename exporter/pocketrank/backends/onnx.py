"""ONNX, for ONNX Runtime."""

from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any

from pocketbench.manifest import TensorSpec
from pocketrank.backends.base import Backend, Contents, Conversion, FileOp
from pocketrank.plan.cost import Target

TARGET = Target(
    channels_last=False,
    lanes=16,
    rank_multiples=(4, 8, 16),
    per_op=500,
    per_run=5,
    per_scattered=2.5,
    per_packed=0.13,
    ragged_conv=4,
)


def _load() -> None:
    import_module("onnxscript.function_libs.torch_lib.ops")


def _store_weights_as_fp16(graph: Any) -> None:
    """The runtime widens them at load: its CPU kernels are fp32, and casts per op would be slow."""
    import numpy as np
    import onnx_ir as ir

    for weight in list(graph.initializers.values()):
        if weight.dtype != ir.DataType.FLOAT or len(weight.shape) < 2:
            continue
        half = ir.val(
            f"{weight.name}_fp16",
            const_value=ir.tensor(weight.const_value.numpy().astype(np.float16)),
        )
        graph.register_initializer(half)
        cast = ir.node("Cast", [half], {"to": ir.DataType.FLOAT})
        graph.insert_before(graph[0], cast)
        weight.replace_all_uses_with(cast.outputs[0])
        del graph.initializers[weight.name]


def _convert(job: Conversion) -> None:
    import torch
    from onnx_ir.passes import common as passes

    from pocketrank.lowering.recurrence import KINDS, scan, use_loops

    use_loops(job.module, scan, native=KINDS.values())
    program = torch.onnx.export(
        job.exported(),
        input_names=job.input_names,
        output_names=job.output_names,
        dynamic_shapes=job.dynamic_shapes(),
        verbose=False,
    )
    assert program is not None
    if job.precision == "fp16":
        _store_weights_as_fp16(program.model.graph)
    # The exporter's notes hold stack traces, with the paths of the machine that it ran on.
    passes.ClearMetadataAndDocStringPass()(program.model)
    for value in [*program.model.graph.inputs, *program.model.graph.initializers.values()]:
        value.metadata_props.clear()
    content = program.model_proto.SerializeToString()
    if job.int8:
        from pocketrank.int8.onnx import quantize

        content = quantize(content, job.int8)
    job.path.write_bytes(content)
    if job.sparse:
        from pocketrank.backends.sparse import sparsify_onnx

        sparsify_onnx(job.path)


def _read(path: Path) -> Contents:
    import onnx_ir as ir

    def shape(value: Any) -> tuple[int, ...]:
        return tuple(size if isinstance(size, int) else 1 for size in value.shape or ())

    def spec(value: Any) -> TensorSpec:
        return TensorSpec(name=value.name, shape=list(shape(value)), dtype=value.dtype.numpy().name)

    def describe(node: Any) -> FileOp:
        inner = 0
        if node.op_type == "Conv":
            inner = prod(shape(node.inputs[1])[1:])
        elif node.op_type in ("Gemm", "MatMul", "MatMulInteger"):
            inner = prod(shape(node.inputs[0])[-1:])
        stored = [shape(value) for value in node.inputs if value and value.is_initializer()]
        name = f"{node.domain}.{node.op_type}".lstrip(".")
        return FileOp(name, shape(node.outputs[0]), stored, inner)

    graph = ir.load(path).graph
    return Contents(
        [*map(spec, graph.inputs)], [*map(spec, graph.outputs)], [*map(describe, graph)]
    )


BACKEND = Backend("onnx", ("onnx", "onnxscript", "onnxruntime"), TARGET, _load, _convert, _read)
