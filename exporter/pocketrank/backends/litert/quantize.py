"""int8 through the AI Edge Quantizer."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_quantizer import algorithm_manager, calibrator, qtyping, quantizer
from ai_edge_quantizer.utils import qsv_utils

from pocketrank.backends.litert.patches import rounding_large_kernels
from pocketrank.quantize.recipe import Recipe
from pocketrank.quantize.regions import Role, Step, narrow_steps, roles

Operation = qtyping.TFLOperationName
_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_ROLE_OF = roles(
    stages="CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL "
    "EMBEDDING_LOOKUP GATHER GATHER_ND",
    bridges="ADD SUB MUL CONCATENATION PACK UNPACK SLICE STRIDED_SLICE SPLIT MEAN SUM "
    "AVERAGE_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR LEAKY_RELU HARD_SWISH LOGISTIC GELU "
    "TANH PADV2 MIRROR_PAD STABLEHLO_COMPOSITE",
    clips="RELU RELU6 MAX_POOL_2D",
    moves="RESHAPE TRANSPOSE PAD",
)


def scope_of(graph: Any, operator: Any) -> str:
    """The quantizer knows an operation by the names of its outputs, joined."""
    return f"^{re.escape(graph.tensors[operator.outputs[0]].name.decode())}(;|$)"


def name_of(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    return _NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def float_constants(model: Any, operator: Any) -> dict[int, Any]:
    tensors = {index: model.subgraphs[0].tensors[index] for index in operator.inputs if index >= 0}
    return {
        index: data.view(np.float32).reshape(tensor.shape)
        for index, tensor in tensors.items()
        if tensor.type == schema.TensorType.FLOAT32
        if (data := model.buffers[tensor.buffer].data) is not None and len(data)
    }


def _step(model: Any, operator: Any, recipe: Recipe) -> Step:
    name, constants = name_of(model, operator), float_constants(model, operator)
    role = _ROLE_OF.get(name, Role.FLOAT)
    weights = [constant for constant in constants.values() if constant.ndim > 1]
    if role is Role.STAGE and (not weights or any(map(recipe.keeps_float, weights))):
        role = Role.FLOAT
    tensors = model.subgraphs[0].tensors
    floats = [i for i in operator.inputs if i >= 0 and tensors[i].type == schema.TensorType.FLOAT32]
    return Step(role, [index for index in floats if index not in constants], list(operator.outputs))


def _float_scopes(model: Any, recipe: Recipe) -> Iterator[str]:
    graph = model.subgraphs[0]
    steps = {operator: _step(model, operator, recipe) for operator in graph.operators}
    stages = {operator for operator, step in steps.items() if step.role is Role.STAGE}
    narrow = narrow_steps(steps) if recipe.mode == "static" else stages
    for operator in graph.operators:
        # Each scope is tried on each operation, so those that it would skip anyway get none.
        may_round = recipe.mode == "static" or _ROLE_OF.get(name_of(model, operator)) is Role.STAGE
        if may_round and operator not in narrow:
            yield scope_of(graph, operator)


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
    model, tool = schema.ModelT.InitFromPackedBuf(content), quantizer.Quantizer(content)
    if recipe.mode == "static":
        tool.add_static_config(".*", Operation.ALL_SUPPORTED, 8, 8)
    else:
        tool.add_dynamic_config(".*", Operation.ALL_SUPPORTED, 8)
    untouched = algorithm_manager.AlgorithmName.NO_QUANTIZE
    skipped = [(".*", Operation.INPUT), (".*", Operation.OUTPUT)]
    skipped += [(scope, Operation.ALL_SUPPORTED) for scope in _float_scopes(model, recipe)]
    for scope, operation in skipped:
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
    with rounding_large_kernels():
        return bytes(tool.quantize(ranges, enable_progress_report=False).quantized_model)
