"""Lists what a written file holds."""

from math import prod
from pathlib import Path
from typing import Any

import onnx_ir as ir

from pocketbench.manifest import TensorSpec
from pocketrank.backends.base import Contents, FileOp


def read(path: Path) -> Contents:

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
