"""A plan's operations as an ONNX file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from pocketrank.plan.ops import Conv, Linear, Op, Reshape, Scale, Shape, Shift, Transpose
from pocketrank.tune.probes.weights import random_weight


def write(input_shape: Shape, ops: Sequence[Op]) -> bytes:
    nodes: list[Any] = []
    constants: list[Any] = []

    def append(kind: str, *operands: Any, **attributes: Any) -> None:
        names = [f"value{len(nodes)}"]
        for operand in operands:
            names.append(f"constant{len(constants)}")
            constants.append(numpy_helper.from_array(operand, names[-1]))
        nodes.append(helper.make_node(kind, names, [f"value{len(nodes) + 1}"], **attributes))

    for op in ops:
        match op:
            case Reshape():
                append("Reshape", np.array(op.shape, dtype=np.int64))
            case Transpose():
                append("Transpose", perm=op.permutation)
            case Linear():
                bias = [random_weight(op.bias.shape)] if op.bias else []
                append("Gemm", random_weight(op.weight.shape), *bias, transB=1)
            case Scale() | Shift():
                append("Mul", random_weight(op.weight.shape))
            case Conv():
                if op.channels_last:
                    append("Transpose", perm=(0, 3, 1, 2))
                append(
                    "Conv",
                    random_weight(op.weight.shape),
                    strides=op.stride,
                    pads=op.padding * 2,
                    dilations=op.dilation,
                    group=op.groups,
                )
                if op.channels_last:
                    append("Transpose", perm=(0, 2, 3, 1))
    graph = helper.make_graph(
        nodes,
        "probe",
        [helper.make_tensor_value_info("value0", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info(f"value{len(nodes)}", TensorProto.FLOAT, ops[-1].shape)],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    return bytes(model.SerializeToString())
