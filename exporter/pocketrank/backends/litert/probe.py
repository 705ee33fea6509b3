"""A plan's operations as a TFLite flatbuffer."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pocketrank.backends.litert.edits import add_buffer, add_code
from pocketrank.backends.probes import (
    ACTIVATION_SCALE,
    WEIGHT_SCALE,
    in_nhwc,
    is_depthwise,
    random_bytes,
    random_filter,
    random_weight,
)
from pocketrank.plan.ops import Conv, Linear, Op, Reshape, Scale, Shape, Shift, Transpose, write_ops
from pocketrank.quantize.recipe import Mode


def _integers(values: Any) -> Any:
    return np.array(values, dtype=np.int32)


class _Writer:
    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[0])
        self.model = schema.ModelT(
            version=3, subgraphs=[self.graph], operatorCodes=[], buffers=[schema.BufferT()]
        )

    def tensor(self, shape: Shape, **fields: int) -> int:
        self.graph.tensors.append(schema.TensorT(shape=list(shape), **fields))
        return len(self.graph.tensors) - 1

    def _constant(self, array: Any) -> int:
        kind = schema.TensorType.INT32 if array.dtype == np.int32 else schema.TensorType.FLOAT32
        return self.tensor(array.shape, type=kind, buffer=add_buffer(self.model, array))

    def _node(self, name: str, shape: Shape, *operands: Any, options: Any = None) -> int:
        opcode = add_code(self.model, getattr(schema.BuiltinOperator, name))
        inputs = [item if isinstance(item, int) else self._constant(item) for item in operands]
        result = self.tensor(shape)
        operator = schema.OperatorT(opcode, inputs, [result])
        if options is not None:
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__.removesuffix("T")
            )
            operator.builtinOptions = options
        self.graph.operators.append(operator)
        return result

    def _conv(self, op: Conv, value: int) -> int:
        before = self.graph.tensors[value].shape
        same = op.stride == (1, 1) and list(op.shape[1:3]) == before[1:3]
        if any(op.padding) and not same:
            pads = _integers([(pad, pad) for pad in (0, *op.padding, 0)])
            value = self._node("PAD", (before + pads.sum(axis=1)).tolist(), value, pads)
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
        return self._node(name, op.shape, value, random_filter(op), bias, options=options)

    def apply(self, op: Op, value: int) -> int:
        match op:
            case Reshape():
                return self._node("RESHAPE", op.shape, value, _integers(op.shape))
            case Transpose():
                return self._node("TRANSPOSE", op.shape, value, _integers(op.permutation))
            case Linear():
                weight, options = random_weight(op.weight.shape), schema.FullyConnectedOptionsT()
                return self._node("FULLY_CONNECTED", op.shape, value, weight, options=options)
            case Scale() | Shift():
                weight = random_weight(op.weight.shape)
                return self._node("MUL", op.shape, value, weight, options=schema.MulOptionsT())
            case Conv():
                return self._conv(op, value)
        raise NotImplementedError(op)

    def row(self, value: int, number: int, width: int) -> int:
        return self._node("SLICE", (1, width), value, _integers((number, 0)), _integers((1, width)))

    def join(self, rows: list[int], width: int) -> int:
        options = schema.ConcatenationOptionsT()
        return self._node("CONCATENATION", (len(rows), width), *rows, options=options)


def _quantize(model: Any, mode: Mode) -> None:
    tensors, kinds = model.subgraphs[0].tensors, schema.TensorType

    def retype(tensor: Any, kind: int, scale: float, axis: int | None = None) -> None:
        count = 1 if axis is None else int(tensor.shape[axis])
        tensor.type, tensor.quantization = (
            kind,
            schema.QuantizationParametersT(
                scale=[scale] * count, zeroPoint=[0] * count, quantizedDimension=axis or 0
            ),
        )

    for operator in model.subgraphs[0].operators:
        source, weight, *bias = (tensors[index] for index in operator.inputs if index >= 0)
        if mode == "static":
            retype(source, kinds.INT8, ACTIVATION_SCALE)
            retype(tensors[operator.outputs[0]], kinds.INT8, ACTIVATION_SCALE)
        if weight.type == kinds.FLOAT32:
            code = model.operatorCodes[operator.opcodeIndex].builtinCode
            axis = 3 if code == schema.BuiltinOperator.DEPTHWISE_CONV_2D else 0
            retype(weight, kinds.INT8, WEIGHT_SCALE, axis)
            model.buffers[weight.buffer].data = random_bytes(tuple(weight.shape)).view(np.uint8)
            for tensor in bias if mode == "static" else ():
                retype(tensor, kinds.INT32, ACTIVATION_SCALE * WEIGHT_SCALE, 0)


def write(input_shape: Shape, ops: Sequence[Op], int8: Mode | None) -> bytes:
    input_shape, ops = in_nhwc(input_shape, ops)
    writer, builder = _Writer(), flatbuffers.Builder()
    writer.graph.outputs = [write_ops(writer, ops, writer.tensor(input_shape))]
    if int8:
        _quantize(writer.model, int8)
    builder.Finish(writer.model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
