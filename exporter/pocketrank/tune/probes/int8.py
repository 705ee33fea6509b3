"""Probes in int8. Scales are made up: only the kernels that they select matter."""

from math import prod
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from pocketrank.plan.ops import Shape
from pocketrank.quantize.recipe import Mode, Recipe
from pocketrank.tune.probes.weights import random_weight

ACTIVATION_SCALE, WEIGHT_SCALE = 0.05, 0.001


def _random_bytes(shape: Shape) -> NDArray[np.int8]:
    return np.random.default_rng(0).integers(-127, 128, prod(shape), dtype=np.int8)


def quantize_litert(content: bytes, mode: Mode) -> bytes:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model, kinds = schema.ModelT.InitFromPackedBuf(content), schema.TensorType
    tensors = model.subgraphs[0].tensors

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
            model.buffers[weight.buffer].data = _random_bytes(tuple(weight.shape)).view(np.uint8)
            for tensor in bias if mode == "static" else ():
                retype(tensor, kinds.INT32, ACTIVATION_SCALE * WEIGHT_SCALE, 0)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def quantize_onnx(content: bytes, mode: Mode, input_shape: Shape) -> bytes:
    from pocketrank.backends.onnx.quantize import quantize

    return quantize(content, Recipe(mode, [[random_weight(input_shape)]]))


def store_xnnpack(graph: Any, store: Any, name: str, array: Any) -> int:
    """Adds a constant to an ExecuTorch probe, and gives its number.

    The weight cache keeps one copy for each name, across all loaded models, and a file keeps one
    for equal values. Either would make two weights fit in the processor's cache like one.
    """
    from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as xnn

    graph.constant_data.append(xnn.ConstantDataOffset(2**64 - 1, array.nbytes, name))
    store.add_named_data(name, np.roll(array, crc32(name.encode())).tobytes(), 64)
    return len(graph.constant_data) - 1


def quantize_xnnpack(graph: Any, store: Any, mode: Mode) -> None:
    """Rewrites the delegate's graph of an ExecuTorch probe, between float input and output."""
    from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as xnn

    kinds, nodes = xnn.XNNDatatype, list[Any]()

    def twin(number: int, kind: Any, parameters: Any, buffer: int = 0) -> int:
        plain = graph.xvalues[number].xvalue_union
        dims, new = getattr(plain, "tensor_value", plain).dims, len(graph.xvalues)
        tensor = xnn.XNNTensorValue(kind, len(dims), dims, buffer, 2**32 - 1, 0, new)
        graph.xvalues.append(xnn.XValue(xnn.XNNQuantizedTensorValue(tensor, parameters)))
        return new

    def stored(original: Any, part: str, array: Any) -> int:
        name = graph.constant_data[original.constant_buffer_idx].named_key
        return store_xnnpack(graph, store, f"{name} {mode} {part}", array)

    def fixed(number: int) -> int:
        return twin(number, kinds.xnn_datatype_qint8, xnn.PerTensorQuant(ACTIVATION_SCALE, 0))

    for node in (entry.xnode_union for entry in graph.xnodes):
        is_depthwise = isinstance(node, xnn.XNNDepthwiseConv2d)
        if mode == "static" or isinstance(node, xnn.XNNFullyConnected):
            original = graph.xvalues[node.filter_id].xvalue_union
            dims, axis = original.dims, 3 * is_depthwise
            scales = np.full(dims[axis], WEIGHT_SCALE, np.float32)
            channels = xnn.PerChannelQuant([], axis, stored(original, "scales", scales), dims[axis])
            weights = stored(original, "weights", _random_bytes(dims))
            node.filter_id = twin(node.filter_id, kinds.xnn_datatype_qcint8, channels, weights)
            source = node.input1_id
            if mode == "dynamic":
                per_row = xnn.PerTokenDynamicQuant(1)
                node.input1_id = twin(source, kinds.xnn_datatype_qdint8, per_row)
            else:
                node.input1_id = nodes[-1].output_id if nodes else fixed(source)
                node.output_id = fixed(node.output_id)
            if mode == "dynamic" or not nodes:
                nodes.append(xnn.XNNConvert(source, node.input1_id, 0))
        nodes.append(node)
    if mode == "static":
        nodes.append(xnn.XNNConvert(nodes[-1].output_id, graph.output_ids[0], 0))
    graph.xnodes = [xnn.XNode(node, debug_handle=number) for number, node in enumerate(nodes)]
