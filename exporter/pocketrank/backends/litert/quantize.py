"""int8 through the AI Edge Quantizer."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_quantizer import algorithm_manager, calibrator, qtyping, quantizer
from ai_edge_quantizer.algorithms.uniform_quantize import uniform_quantize_tensor
from ai_edge_quantizer.utils import qsv_utils

from pocketrank.quantize.recipe import Recipe

Operation = qtyping.TFLOperationName
_round = uniform_quantize_tensor.uniform_quantize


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


def _round_as_matrix(data: Any, parameters: Any, *rest: Any, **options: Any) -> Any:
    """The quantizer fails on a conv kernel of over 32 MiB, but not on a matrix."""
    if data.ndim != 4 or parameters.quantized_dimension != 0:
        return _round(data, parameters, *rest, **options)
    columns = {name: getattr(parameters, name).reshape(-1, 1) for name in ("scale", "zero_point")}
    matrix = data.reshape(len(data), -1)
    return _round(matrix, replace(parameters, **columns), *rest, **options).reshape(data.shape)


def quantize(content: bytes, recipe: Recipe) -> bytes:
    """Inputs and outputs stay float."""
    model, tool = schema.ModelT.InitFromPackedBuf(content), quantizer.Quantizer(content)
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
        del observer
    with patch.object(uniform_quantize_tensor, "uniform_quantize", _round_as_matrix):
        return bytes(tool.quantize(ranges, enable_progress_report=False).quantized_model)
