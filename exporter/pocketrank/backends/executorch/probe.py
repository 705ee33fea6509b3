"""A plan's operations as an ExecuTorch program: one call into the XNNPACK delegate."""

from collections.abc import Sequence
from hashlib import sha256
from math import prod
from typing import Any
from zlib import crc32

import numpy as np
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as xnn
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import (
    serialize_xnnpack_binary,
)
from executorch.exir import schema
from executorch.exir._serialize._named_data_store import NamedDataStore
from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
from executorch.exir.scalar_type import ScalarType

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

NO_VALUE = 2**32 - 1
ALIGNMENT = 64


def _store(graph: Any, store: Any, name: str, array: Any) -> int:
    """Adds a constant to an ExecuTorch probe, and gives its number.

    The weight cache keeps one copy for each name, across all loaded models, and a file keeps one
    for equal values. Either would make two weights fit in the processor's cache like one.
    """
    graph.constant_data.append(xnn.ConstantDataOffset(2**64 - 1, array.nbytes, name))
    store.add_named_data(name, np.roll(array, crc32(name.encode())).tobytes(), 64)
    return len(graph.constant_data) - 1


class _Writer:
    def __init__(self, store: Any, plan: str) -> None:
        self.graph = xnn.XNNGraph("0", [], [], 2, [0], [], [xnn.ConstantDataOffset(0, 0)])
        self.store, self.plan = store, plan

    def value(self, shape: Shape, buffer: int = 0) -> int:
        kind, number = xnn.XNNDatatype.xnn_datatype_fp32, len(self.graph.xvalues)
        tensor = xnn.XNNTensorValue(kind, len(shape), list(shape), buffer, NO_VALUE, 0, number)
        self.graph.xvalues.append(xnn.XValue(tensor))
        return number

    def _constant(self, op: Op, array: Any) -> int:
        """The tiles of one operation share its weight, as they do in an exported file."""
        name = sha256(f"{self.plan}{op}".encode()).hexdigest()
        return self.value(array.shape, _store(self.graph, self.store, name, array))

    def _node(self, kind: Any, shape: Shape, *fields: Any) -> int:
        result = self.value(shape)
        node = xnn.XNode(kind(*fields, result, 0), debug_handle=len(self.graph.xnodes))
        self.graph.xnodes.append(node)
        return result

    def apply(self, op: Op, value: int) -> int:
        rank = len(op.shape)
        match op:
            case Reshape():
                return self._node(xnn.XNNStaticReshape, op.shape, rank, list(op.shape), value)
            case Transpose():
                return self._node(xnn.XNNStaticTranspose, op.shape, rank, [*op.permutation], value)
            case Linear():
                weight = self._constant(op, random_weight(op.weight.shape))
                return self._node(xnn.XNNFullyConnected, op.shape, value, weight, NO_VALUE)
            case Scale() | Shift():
                weight = self._constant(op, random_weight(op.weight.shape))
                return self._node(xnn.XNNMultiply, op.shape, value, weight)
            case Conv():
                outputs, inputs, *kernel = op.weight.shape
                return self._node(
                    xnn.XNNDepthwiseConv2d if is_depthwise(op) else xnn.XNNConv2d,
                    op.shape,
                    *(*op.padding, *op.padding, *kernel, *op.stride, *op.dilation),
                    *(inputs, outputs // op.groups, op.groups, 0, 0),
                    *(value, self._constant(op, random_filter(op)), NO_VALUE),
                )
        raise NotImplementedError(op)

    def row(self, value: int, number: int, width: int) -> int:
        return self._node(xnn.XNNStaticSlice, (1, width), 2, [number, 0], [1, width], value)

    def join(self, rows: list[int], width: int) -> int:
        joined, height = rows[0], 1
        for start in range(1, len(rows), 4):  # The delegate joins at most five tensors at a time.
            parts = [joined, *rows[start : start + 4]]
            height += len(parts) - 1
            first, second, third, fourth, fifth = [*parts, *[NO_VALUE] * 3][:5]
            joined = self.value((height, width))
            kind = getattr(xnn, f"XNNConcatenate{len(parts)}")
            node = kind(0, first, second, third, fourth, joined, 0, fifth)
            self.graph.xnodes.append(xnn.XNode(node, debug_handle=len(self.graph.xnodes)))
        return joined


def _quantize(graph: Any, store: Any, mode: Mode) -> None:
    """Rewrites the delegate's graph of an ExecuTorch probe, between float input and output."""
    kinds, nodes = xnn.XNNDatatype, list[Any]()

    def twin(number: int, kind: Any, parameters: Any, buffer: int = 0) -> int:
        plain = graph.xvalues[number].xvalue_union
        dims, new = getattr(plain, "tensor_value", plain).dims, len(graph.xvalues)
        tensor = xnn.XNNTensorValue(kind, len(dims), dims, buffer, 2**32 - 1, 0, new)
        graph.xvalues.append(xnn.XValue(xnn.XNNQuantizedTensorValue(tensor, parameters)))
        return new

    def stored(original: Any, part: str, array: Any) -> int:
        name = graph.constant_data[original.constant_buffer_idx].named_key
        return _store(graph, store, f"{name} {mode} {part}", array)

    def fixed(number: int) -> int:
        return twin(number, kinds.xnn_datatype_qint8, xnn.PerTensorQuant(ACTIVATION_SCALE, 0))

    for node in (entry.xnode_union for entry in graph.xnodes):
        if mode == "static" and not hasattr(node, "filter_id"):
            if not nodes:
                nodes.append(xnn.XNNConvert(node.input_id, fixed(node.input_id), 0))
            node.input_id, node.output_id = nodes[-1].output_id, fixed(node.output_id)
        elif mode == "static" or isinstance(node, xnn.XNNFullyConnected):
            original = graph.xvalues[node.filter_id].xvalue_union
            dims, axis = original.dims, 3 * isinstance(node, xnn.XNNDepthwiseConv2d)
            scales = np.full(dims[axis], WEIGHT_SCALE, np.float32)
            channels = xnn.PerChannelQuant([], axis, stored(original, "scales", scales), dims[axis])
            weights = stored(original, "weights", random_bytes(dims))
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


def _delegate_blob(input_shape: Shape, ops: Sequence[Op], store: Any, int8: Mode | None) -> bytes:
    writer = _Writer(store, f"{input_shape}{ops}")
    source, graph = write_ops(writer, ops, writer.value(input_shape)), writer.graph
    graph.output_ids = [source]
    for external_id, number in enumerate((0, source)):
        tensor = graph.xvalues[number].xvalue_union
        tensor.external_id, tensor.flags = external_id, 1 << external_id
    if int8:
        _quantize(graph, store, int8)
    return bytes(serialize_xnnpack_binary(graph, bytearray()))


def _planned_tensor(shape: Shape, arena: int) -> Any:
    tensor = schema.Tensor(
        scalar_type=ScalarType.FLOAT,
        storage_offset=0,
        sizes=list(shape),
        dim_order=list(range(len(shape))),
        requires_grad=False,
        layout=0,
        data_buffer_idx=0,
        allocation_info=schema.AllocationDetails(arena, 0, 0),
        shape_dynamism=schema.TensorShapeDynamism.STATIC,
    )
    return schema.EValue(tensor)


def write(input_shape: Shape, ops: Sequence[Op], int8: Mode | None = None) -> bytes:
    input_shape, ops = in_nhwc(input_shape, ops)
    store = NamedDataStore()
    payload = _delegate_blob(input_shape, ops, store, int8)
    shapes = (input_shape, ops[-1].shape)
    blob = schema.BackendDelegateDataReference(schema.DataLocation.INLINE, 0)
    call = schema.Instruction(schema.DelegateCall(0, [0, 1]))
    method = schema.ExecutionPlan(
        name="forward",
        container_meta_type=schema.ContainerMetadata("", ""),
        values=[_planned_tensor(shape, arena) for arena, shape in enumerate(shapes, start=1)],
        inputs=[0],
        outputs=[1],
        chains=[schema.Chain([0], [1], [call], None)],
        operators=[],
        delegates=[schema.BackendDelegate("XnnpackBackend", blob, [])],
        non_const_buffer_sizes=[0, *(4 * prod(shape) + ALIGNMENT for shape in shapes)],
    )
    program = schema.Program(
        version=0,
        execution_plan=[method],
        constant_buffer=[schema.Buffer(b"")],
        backend_delegate_data=[schema.BackendDelegateInlineData(payload)],
        segments=[],
        constant_segment=schema.SubsegmentOffsets(0, []),
    )
    file = PTEFile(program, named_data=store.get_named_data_store_output())
    return bytes(serialize_pte_binary(file, extract_delegate_segments=True))
