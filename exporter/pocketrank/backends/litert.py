"""LiteRT (TFLite), with its XNNPACK delegate."""

from functools import cache
from importlib import import_module
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from pocketbench.manifest import TensorSpec
from pocketrank.backends.base import Backend, Contents, Conversion, FileOp
from pocketrank.memory import LARGE_MODEL_BYTES, return_memory
from pocketrank.plan.cost import XNNPACK

CONTRACTIONS = {"FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "BATCH_MATMUL"}


def _load() -> None:
    import_module("litert_torch")


def _store_weights_as_fp16(path: Path) -> None:
    from ai_edge_quantizer import algorithm_manager, qtyping, quantizer

    tool = quantizer.Quantizer(bytearray(path.read_bytes()))
    weights = qtyping.TensorQuantizationConfig(16, dtype=qtyping.TensorDataType.FLOAT)
    tool.update_quantization_recipe(
        regex=".*",
        operation_name=qtyping.TFLOperationName.ALL_SUPPORTED,
        algorithm_key=algorithm_manager.AlgorithmName.FLOAT_CASTING,
        op_config=qtyping.OpQuantizationConfig(
            weight_tensor_config=weights,
            compute_precision=qtyping.ComputePrecision.FLOAT,
            explicit_dequantize=True,
        ),
    )
    path.write_bytes(tool.quantize().quantized_model)


@cache
def _loop() -> Any:
    """The converter cannot write a WHILE op, but unrolls far quicker from JAX than from PyTorch."""
    import jax
    import torch
    from litert_torch.backend.lowerings._jax_lowerings.lowerings import lower_by_jax

    from pocketrank.nn.cells import recur, unrolled

    math = SimpleNamespace(
        linear=lambda x, weight, bias: x @ weight.T + bias,
        sigmoid=jax.nn.sigmoid,
        tanh=jax.numpy.tanh,
        relu=jax.nn.relu,
        concatenate=jax.numpy.concatenate,
        stack=jax.numpy.stack,
    )

    def steps(kind: str, projected: Any, first: Any, weight: Any, bias: Any) -> Any:
        return unrolled(math, kind, projected, first, weight, bias)

    lower_by_jax(torch.ops.pocketrank.recur.default)(steps)
    return recur


def _write(module: Any, example: list[Any], path: Path) -> None:
    import litert_torch
    from litert_torch.backend import debuginfo

    # Tensors would be named after the tracer's own classes, at over 100 bytes each.
    with patch.object(debuginfo, "build_mlir_debuginfo", lambda node: node.name):
        litert_torch.convert(module, tuple(example)).export(str(path))


def _convert(job: Conversion) -> None:
    from pocketrank.backends import litert_batch
    from pocketrank.capture.batch import with_batch
    from pocketrank.lowering.recurrence import use_loops

    use_loops(job.module, _loop())
    if any(job.batched):
        paths = [job.path.with_stem(f"batch{batch}") for batch in litert_batch.BATCHES]
        for batch, path in zip(litert_batch.BATCHES, paths, strict=True):
            _write(job.module, with_batch(job.example, job.batched, batch), path)
        litert_batch.merge_batches(paths, job.batched.index(True), job.path)
    else:
        _write(job.module, job.example, job.path)
    if job.path.stat().st_size > LARGE_MODEL_BYTES:
        job.module.to("meta")  # What follows works on the file alone.
        return_memory()
    if job.precision == "fp16":
        _store_weights_as_fp16(job.path)
    if job.sparse:
        from pocketrank.backends.sparse import sparsify_litert

        sparsify_litert(job.path)
    if job.int8:
        from pocketrank.int8.litert import quantize

        job.path.write_bytes(quantize(job.path.read_bytes(), job.int8))


def _delegated(ops: list[dict[str, Any]]) -> set[int]:
    """The interpreter lists a delegate's inputs and outputs; what lies between them is its work."""
    makers = {out: op for op in ops if op["op_name"] != "DELEGATE" for out in op["outputs"]}
    inside: set[int] = set()
    for delegate in (op for op in ops if op["op_name"] == "DELEGATE"):
        pending, boundary = list(delegate["outputs"]), set(delegate["inputs"])
        while pending:
            tensor = pending.pop()
            if (
                tensor in makers
                and tensor not in boundary
                and makers[tensor]["index"] not in inside
            ):
                inside.add(makers[tensor]["index"])
                pending += list(makers[tensor]["inputs"])
    return inside


def _read(path: Path) -> Contents:
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(path))
    tensors = {entry["index"]: entry for entry in interpreter.get_tensor_details()}
    interpreter.allocate_tensors()
    ops = interpreter._get_ops_details()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    varying = {entry["index"] for entry in inputs}
    inside, described = _delegated(ops), []

    def shape(index: int) -> tuple[int, ...]:
        return tuple(tensors[index]["shape"].tolist()) if index in tensors else ()

    for op in ops:
        name, operands = op["op_name"], [index for index in op["inputs"] if index >= 0]
        if name == "DELEGATE" or not varying.intersection(operands):
            continue
        varying.update(op["outputs"])
        output, inner = shape(op["outputs"][0]), 0
        if name == "BATCH_MATMUL":
            inner = shape(operands[0])[-1]
        elif name in CONTRACTIONS:
            inner = prod(shape(operands[1])) // output[-1]
        stored = [shape(index) for index in operands if index not in varying]
        described.append(FileOp(name, output, stored, inner, op["index"] in inside))

    def spec(entry: dict[str, Any]) -> TensorSpec:
        return TensorSpec(shape=entry["shape"].tolist(), dtype=np.dtype(entry["dtype"]).name)

    return Contents([*map(spec, inputs)], [*map(spec, outputs)], described)


BACKEND = Backend("litert", ("litert-torch", "ai-edge-litert"), XNNPACK, _load, _convert, _read)
