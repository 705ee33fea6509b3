"""int8 through the AI Edge Quantizer."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_quantizer import algorithm_manager, calibrator, qtyping, quantizer
from ai_edge_quantizer.utils import qsv_utils

from pocketrank.int8.recipe import Recipe

Operation = qtyping.TFLOperationName


def _float_scopes(model: Any, recipe: Recipe) -> Iterator[str]:
    """The quantizer knows an operation by the name of its output."""
    graph = model.subgraphs[0]
    for operator in graph.operators:
        if len(operator.inputs) < 2:
            continue
        weight = graph.tensors[operator.inputs[1]]
        data = model.buffers[weight.buffer].data
        if weight.type == schema.TensorType.FLOAT32 and data is not None:  # noqa: SIM102
            if recipe.keeps_float(data.view(np.float32)):
                yield f"^{re.escape(graph.tensors[operator.outputs[0]].name.decode())};?$"


def _feeds(model: Any, recipe: Recipe) -> dict[str, list[dict[str, Any]]]:
    (signature,) = model.signatureDefs
    names = {port.tensorIndex: port.name.decode() for port in signature.inputs}
    graph = model.subgraphs[0]

    def typed(index: int, array: Any) -> Any:
        is_narrowed = graph.tensors[index].type == schema.TensorType.INT32
        return array.astype(np.int32) if is_narrowed else array

    feeds = [
        {
            names[index]: typed(index, array)
            for index, array in zip(graph.inputs, sample, strict=True)
        }
        for sample in recipe.samples
    ]
    return {signature.signatureKey.decode(): feeds}


def quantize(content: bytes, recipe: Recipe) -> bytes:
    """Inputs and outputs stay float."""
    model, tool = schema.ModelT.InitFromPackedBuf(content), quantizer.Quantizer(bytearray(content))
    if recipe.mode == "static":
        tool.add_static_config(".*", Operation.ALL_SUPPORTED, 8, 8)
    else:
        tool.add_dynamic_config(".*", Operation.ALL_SUPPORTED, 8)
    skipped = [(".*", Operation.INPUT), (".*", Operation.OUTPUT)]
    skipped += [(scope, Operation.ALL_SUPPORTED) for scope in _float_scopes(model, recipe)]
    for scope, operation in skipped:
        untouched = algorithm_manager.AlgorithmName.NO_QUANTIZE
        tool.update_quantization_recipe(scope, operation, algorithm_key=untouched)
    ranges = None
    if tool.need_calibration:
        # By default it averages each sample's extremes, which clips about half of the samples.
        observer = calibrator.Calibrator(
            content, num_threads=1, qsv_update_func=qsv_utils.min_max_update
        )
        observer.calibrate(_feeds(model, recipe), tool._recipe_manager)
        ranges = observer.get_model_qsvs()
    return bytes(tool.quantize(ranges, enable_progress_report=False).quantized_model)
