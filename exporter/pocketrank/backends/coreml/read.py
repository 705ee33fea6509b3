"""Lists what a written file holds."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import coremltools as ct

from pocketbench.manifest import TensorSpec
from pocketrank.backends.base import Contents, FileOp


def _ops(block: Any) -> Iterator[FileOp]:
    def shape(named: Any) -> tuple[int, ...]:
        return tuple(axis.constant.size or 1 for axis in named.type.tensorType.dimensions)

    shapes = {value.name: shape(value) for op in block.operations for value in op.outputs}
    stored = {op.outputs[0].name for op in block.operations if op.type.startswith("const")}
    for op in block.operations:
        if op.type.startswith("const"):
            continue
        names = {key: value.arguments[0].name for key, value in op.inputs.items()}
        inner = prod(shapes[names["weight"]][1:]) if op.type in ("conv", "linear") else 0
        if op.type == "matmul":
            inner = prod(shapes.get(names["x"], ())[-1:])
        constants = [shapes[name] for name in names.values() if name in stored]
        yield FileOp(op.type, shape(op.outputs[0]), constants, inner)


def read(path: Path) -> Contents:

    def spec(feature: Any) -> TensorSpec:
        array = feature.type.multiArrayType
        dtype = array.ArrayDataType.Name(array.dataType).lower()
        return TensorSpec(name=feature.name, shape=list(array.shape), dtype=dtype)

    model = ct.utils.load_spec(str(path))
    function = model.mlProgram.functions["main"]
    ports = model.description
    block = function.block_specializations[function.opset]
    has_fp16 = any(
        value.type.tensorType.dataType == ct.proto.MIL_pb2.FLOAT16
        for op in block.operations
        if not op.type.startswith(("const", "cast"))
        for value in op.outputs
    )
    inputs, outputs = [*map(spec, ports.input)], [*map(spec, ports.output)]
    return Contents(inputs, outputs, list(_ops(block)), computes_in_fp16=has_fp16)
