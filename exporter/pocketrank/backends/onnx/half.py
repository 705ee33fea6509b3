"""fp16 weights."""

from typing import Any

import numpy as np
import onnx_ir as ir

from pocketrank.quantize.recipe import Recipe

# Other constants are masks, positions and frequencies, which are small and need their digits.
_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Gather", "GatherND"}
_WEIGHTED |= {"LSTM", "GRU", "RNN"}
# The exporter leaves these in front of a large weight.
_VIEWS = {"Transpose", "Reshape", "Slice", "Split", "Concat", "Unsqueeze"}


def _is_weight(value: Any) -> bool:
    return any(
        user.op_type in _WEIGHTED or (user.op_type in _VIEWS and any(map(_is_weight, user.outputs)))
        for user in value.consumers()
    )


def store_weights_as_fp16(graph: Any, recipe: Recipe) -> None:
    """The runtime widens them at load: its CPU kernels are fp32, and casts per op would be slow."""
    for weight in list(graph.initializers.values()):
        if weight.dtype != ir.DataType.FLOAT or len(weight.shape) < 2:
            continue
        if not _is_weight(weight) or recipe.keeps_float(weight.const_value.numpy()):
            continue
        half = ir.val(
            f"{weight.name}_fp16",
            const_value=ir.tensor(weight.const_value.numpy().astype(np.float16)),
        )
        graph.register_initializer(half)
        cast = ir.node("Cast", [half], {"to": ir.DataType.FLOAT})
        graph.insert_before(graph[0], cast)
        weight.replace_all_uses_with(cast.outputs[0])
        del graph.initializers[weight.name]
