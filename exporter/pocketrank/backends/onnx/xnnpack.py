"""A second form of an int8 file, for ONNX Runtime's XNNPACK provider.

With per-channel weights, that provider takes signed activations only. On x86, the CPU provider
runs a residual network with those partly in float, at less than half the speed. So each gets
a file.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def write_for_xnnpack(source: Path, target: Path) -> bool:
    """Shifts the unsigned values and their zero points by 128, which changes no result.

    It writes nothing, and returns False, for a file without a conv on such values.
    """
    model = onnx.load(source)
    graph = model.graph
    quantized = {node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    readers = [node for node in graph.node if node.op_type == "DequantizeLinear"]
    restored = {node.output[0] for node in readers if node.input[0] in quantized}
    if not any(node.op_type == "Conv" and node.input[0] in restored for node in graph.node):
        return False
    shifted = {name for node in readers for name in node.input}
    for tensor in graph.initializer:
        if tensor.name in shifted and tensor.data_type == onnx.TensorProto.UINT8:
            values = (numpy_helper.to_array(tensor) ^ np.uint8(128)).view(np.int8)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for port in graph.value_info:
        if port.name in shifted and port.type.tensor_type.elem_type == onnx.TensorProto.UINT8:
            port.type.tensor_type.elem_type = onnx.TensorProto.INT8
    onnx.save(model, target)
    return True
