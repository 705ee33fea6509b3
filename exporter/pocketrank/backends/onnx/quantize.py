"""int8 through ONNX Runtime's quantizer."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from pocketrank.quantize.recipe import Recipe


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
            f"{name}_step": steps.ravel(),
        }
        graph.initializer.remove(constants[name])
        graph.initializer.extend(numpy_helper.from_array(part, key) for key, part in parts.items())
        graph.node.insert(0, helper.make_node("DequantizeLinear", list(parts), [name], axis=0))


def quantize(content: bytes, recipe: Recipe) -> bytes:
    model = onnx.load_from_string(content)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    kept = {name for name, weight in weights.items() if recipe.keeps_float(weight)}
    skipped = [node.name for node in model.graph.node if kept.intersection(node.input)]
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
