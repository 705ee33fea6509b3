"""A plan's operations as a TFLite flatbuffer."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pocketrank.plan.ops import Conv, Linear, Op, Reshape, Scale, Shape, Shift, Transpose
from pocketrank.tune.probes.nhwc import in_nhwc, is_depthwise, random_filter
from pocketrank.tune.probes.weights import random_weight


class _Writer:
    def __init__(self, input_shape: Shape) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[0])
        self.model = schema.ModelT(
            version=3, subgraphs=[self.graph], operatorCodes=[], buffers=[schema.BufferT()]
        )
        self.shape = input_shape
        self.value = self._tensor(input_shape)

    def _tensor(self, shape: Shape, **fields: int) -> int:
        self.graph.tensors.append(schema.TensorT(shape=list(shape), **fields))
        return len(self.graph.tensors) - 1

    def _constant(self, array: Any) -> int:
        self.model.buffers.append(schema.BufferT(data=array.reshape(-1).view(np.uint8)))
        kind = schema.TensorType.INT32 if array.dtype == np.int32 else schema.TensorType.FLOAT32
        return self._tensor(array.shape, type=kind, buffer=len(self.model.buffers) - 1)

    def append(self, name: str, shape: Shape, *constants: Any, options: Any = None) -> None:
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)
        )
        inputs = [self.value, *map(self._constant, constants)]
        self.value, self.shape = self._tensor(shape), shape
        operator = schema.OperatorT(len(self.graph.operators), inputs, [self.value])
        if options is not None:
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__.removesuffix("T")
            )
            operator.builtinOptions = options
        self.graph.operators.append(operator)

    def append_conv(self, op: Conv) -> None:
        if any(op.padding):
            pads = np.array([(pad, pad) for pad in (0, *op.padding, 0)], dtype=np.int32)
        same = op.stride == (1, 1) and op.shape[1:3] == self.shape[1:3]
        if any(op.padding) and not same:
            self.append("PAD", tuple(int(size) for size in self.shape + pads.sum(axis=1)), pads)
        geometry = {
            "padding": schema.Padding.SAME if same else schema.Padding.VALID,
            "strideH": op.stride[0],
            "strideW": op.stride[1],
            "dilationHFactor": op.dilation[0],
            "dilationWFactor": op.dilation[1],
        }
        if is_depthwise(op):
            name = "DEPTHWISE_CONV_2D"
            multiplier = op.shape[-1] // op.groups
            options = schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier, **geometry)
        else:
            name, options = "CONV_2D", schema.Conv2DOptionsT(**geometry)
        bias = np.zeros(op.shape[-1], dtype=np.float32)
        self.append(name, op.shape, random_filter(op), bias, options=options)

    def finish(self) -> bytes:
        self.graph.outputs = [self.value]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def write(input_shape: Shape, ops: Sequence[Op]) -> bytes:
    input_shape, ops = in_nhwc(input_shape, ops)
    writer = _Writer(input_shape)
    for op in ops:
        match op:
            case Reshape():
                writer.append("RESHAPE", op.shape, np.array(op.shape, dtype=np.int32))
            case Transpose():
                writer.append("TRANSPOSE", op.shape, np.array(op.permutation, dtype=np.int32))
            case Linear():
                weight, options = random_weight(op.weight.shape), schema.FullyConnectedOptionsT()
                writer.append("FULLY_CONNECTED", op.shape, weight, options=options)
            case Scale() | Shift():
                weight = random_weight(op.weight.shape)
                writer.append("MUL", op.shape, weight, options=schema.MulOptionsT())
            case Conv():
                writer.append_conv(op)
    return writer.finish()
