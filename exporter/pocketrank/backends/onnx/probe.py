"""A plan's operations as an ONNX file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from pocketrank.backends.probes import random_weight
from pocketrank.plan.ops import Conv, Linear, Op, Reshape, Scale, Shape, Shift, Transpose, write_ops
from pocketrank.quantize.recipe import Mode, Recipe


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _node(self, kind: str, *operands: Any, **attributes: Any) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(operand, f"c{len(self.constants)}"))
            names.append(operand if isinstance(operand, str) else self.constants[-1].name)
        result = f"value{len(self.nodes) + 1}"
        self.nodes.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def _conv(self, op: Conv, value: str) -> str:
        if op.channels_last:
            value = self._node("Transpose", value, perm=(0, 3, 1, 2))
        geometry = {"strides": op.stride, "pads": op.padding * 2, "dilations": op.dilation}
        value = self._node(
            "Conv", value, random_weight(op.weight.shape), group=op.groups, **geometry
        )
        return self._node("Transpose", value, perm=(0, 2, 3, 1)) if op.channels_last else value

    def apply(self, op: Op, value: str) -> str:
        match op:
            case Reshape():
                return self._node("Reshape", value, np.array(op.shape, dtype=np.int64))
            case Transpose():
                return self._node("Transpose", value, perm=op.permutation)
            case Linear():
                bias = [random_weight(op.bias.shape)] if op.bias else []
                return self._node("Gemm", value, random_weight(op.weight.shape), *bias, transB=1)
            case Scale() | Shift():
                return self._node("Mul", value, random_weight(op.weight.shape))
            case Conv():
                return self._conv(op, value)
        raise NotImplementedError(op)

    def row(self, value: str, number: int, width: int) -> str:
        return self._node("Slice", value, np.array([number]), np.array([number + 1]))

    def join(self, rows: list[str], width: int) -> str:
        return self._node("Concat", *rows, axis=0)


def write(input_shape: Shape, ops: Sequence[Op], int8: Mode | None) -> bytes:
    writer = _Writer()
    output = write_ops(writer, ops, "value0")
    graph = helper.make_graph(
        writer.nodes,
        "probe",
        [helper.make_tensor_value_info("value0", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, ops[-1].shape)],
        writer.constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    content = bytes(model.SerializeToString())
    if int8:
        from pocketrank.backends.onnx.quantize import quantize

        return quantize(content, Recipe(int8, [[random_weight(input_shape)]]))
    return content
