"""Lists what a written file holds."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from pocketbench.manifest import TensorSpec
from pocketrank.backends.base import Contents, FileOp
from pocketrank.backends.litert.gpu import gpu_fit

CONTRACTIONS = {"FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "BATCH_MATMUL"}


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


def read(path: Path) -> Contents:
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

    return Contents([*map(spec, inputs)], [*map(spec, outputs)], described, gpu_fit(path))
