"""fp16 weights."""

from typing import Any


def store_weights_as_fp16(graph: Any) -> None:
    """The runtime widens them at load: its CPU kernels are fp32, and casts per op would be slow."""
    import numpy as np
    import onnx_ir as ir

    for weight in list(graph.initializers.values()):
        if weight.dtype != ir.DataType.FLOAT or len(weight.shape) < 2:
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
