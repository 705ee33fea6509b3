"""fp16 weights."""

from pathlib import Path

from ai_edge_litert import schema_py_generated as schema
from ai_edge_quantizer import algorithm_manager, qtyping, quantizer

from pocketrank.backends.litert.quantize import float_constants, scope_of
from pocketrank.quantize.recipe import Recipe


def store_weights_as_fp16(path: Path, recipe: Recipe) -> None:
    content = bytearray(path.read_bytes())
    model, tool = schema.ModelT.InitFromPackedBuf(content), quantizer.Quantizer(content)
    weights = qtyping.TensorQuantizationConfig(16, dtype=qtyping.TensorDataType.FLOAT)
    tool.update_quantization_recipe(
        regex=".*",
        operation_name=qtyping.TFLOperationName.ALL_SUPPORTED,
        algorithm_key=algorithm_manager.AlgorithmName.FLOAT_CASTING,
        op_config=qtyping.OpQuantizationConfig(
            weight_tensor_config=weights,
            compute_precision=qtyping.ComputePrecision.FLOAT,
            explicit_dequantize=True,
        ),
    )
    for operator in model.subgraphs[0].operators:
        constants = float_constants(model, operator).values()
        if any(constant.ndim > 1 and recipe.keeps_float(constant) for constant in constants):
            tool.update_quantization_recipe(
                scope_of(model.subgraphs[0], operator),
                qtyping.TFLOperationName.ALL_SUPPORTED,
                algorithm_key=algorithm_manager.AlgorithmName.NO_QUANTIZE,
            )
    path.write_bytes(tool.quantize().quantized_model)
