"""int8 through ONNX Runtime's quantizer."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from pocketrank.quantize.recipe import Recipe
from pocketrank.quantize.regions import Role, Step, narrow_steps, roles

_INT64 = onnx.TensorProto.INT64
_ROLE_OF = roles(
    stages="Conv ConvTranspose Gemm MatMul Gather",
    bridges="Add Sub Mul Concat Slice Split ReduceMean AveragePool GlobalAveragePool Resize "
    "LeakyRelu HardSwish HardSigmoid Sigmoid Gelu Tanh",
    clips="Relu Clip MaxPool",
    moves="Reshape Transpose Flatten Squeeze Unsqueeze Pad",
)


class _Feeds(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, names: list[str], recipe: Recipe) -> None:
        self.feeds = (dict(zip(names, sample, strict=True)) for sample in recipe.samples)

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)


def _store_conv_weights(graph: Any, skipped: list[str]) -> None:
    """The runtime's dynamic conv has one scale for all channels, and is slower than float."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    convs = [node for node in graph.node if node.op_type == "Conv" and node.name not in skipped]
    for name in sorted({node.input[1] for node in convs} & set(constants)):
        weight = numpy_helper.to_array(constants[name])
        steps = np.abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True).clip(1e-30) / 127
        parts = {
            f"{name}_int8": (weight / steps).round().astype(np.int8),
            f"{name}_step": steps,
        }
        graph.initializer.remove(constants[name])
        graph.initializer.extend(numpy_helper.from_array(part, key) for key, part in parts.items())
        # The runtime folds these as it loads. It would redo a DequantizeLinear on every run, and
        # XNNPACK takes constant weights only.
        stored, step, wide = *parts, f"{name}_float"
        graph.node.insert(0, helper.make_node("Cast", [stored], [wide], to=onnx.TensorProto.FLOAT))
        graph.node.insert(1, helper.make_node("Mul", [wide, step], [name]))


def _float_nodes(graph: Any, recipe: Recipe) -> list[str]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    sizes = {port.name for port in graph.value_info if port.type.tensor_type.elem_type == _INT64}
    # The exporter does not fold the transpose of a large weight.
    for node in graph.node:
        if node.op_type == "Transpose" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]

    def step(node: Any) -> Step:
        role = _ROLE_OF.get(node.op_type, Role.FLOAT)
        own = [constants[name] for name in node.input if name in constants]
        if role is Role.STAGE:
            weights = [t for t in own if len(t.dims) > 1 and t.data_type == onnx.TensorProto.FLOAT]
            is_kept = any(recipe.keeps_float(numpy_helper.to_array(t)) for t in weights)
            role = Role.FLOAT if is_kept or not weights else role
        inputs = [name for name in node.input if name and not (name in constants or name in sizes)]
        return Step(role, inputs, list(node.output))

    steps = {node.name: step(node) for node in graph.node}
    narrow = narrow_steps(steps)
    return [name for name in steps if name not in narrow]


def quantize(content: bytes, recipe: Recipe) -> bytes:
    model = onnx.load_from_string(content)
    skipped = _float_nodes(model.graph, recipe)
    options = {"per_channel": True, "weight_type": quantization.QuantType.QInt8}
    with TemporaryDirectory(prefix="pocketrank-") as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        if recipe.mode == "static":
            source.write_bytes(content)
            quantization.quantize_static(
                source,
                result,
                _Feeds([port.name for port in model.graph.input], recipe),
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=skipped,
                **options,
            )
        else:
            _store_conv_weights(model.graph, skipped)
            # It turns each Gemm into a MatMul with this suffix, and trips over the old shapes.
            del model.graph.value_info[:]
            onnx.save(model, source)
            quantization.quantize_dynamic(
                source,
                result,
                op_types_to_quantize=["MatMul", "Gather"],
                nodes_to_exclude=[name + suffix for name in skipped for suffix in ("", "_MatMul")],
                **options,
            )
        return bytes(onnx.shape_inference.infer_shapes(onnx.load(result)).SerializeToString())
