"""Rewrites what the GPU would refuse or get wrong. The CPU's results stay the same."""

from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from pocketrank.backends.litert.edits import add_buffer, add_code
from pocketrank.backends.litert.gpu import Step, steps_of


def _add_tensor(model: Any, tensor: Any) -> int:
    tensors = model.subgraphs[0].tensors
    tensor.name = b"for_gpu_%d" % len(tensors)
    tensors.append(tensor)
    return len(tensors) - 1


def _add_constant(model: Any, values: Any, kind: int) -> int:
    return _add_tensor(model, schema.TensorT(list(values.shape), kind, add_buffer(model, values)))


def _pad_with_lowest(model: Any, step: Step) -> None:
    """A max pool never gives less than the lowest finite float, so that does as well as -inf."""
    lowest = np.array(np.finfo(np.float32).min)
    step.operator.inputs[2] = _add_constant(model, lowest, schema.TensorType.FLOAT32)


def _flatten_first(model: Any, step: Step) -> None:
    flat, width = copy(step.inputs[0].tensor), step.inputs[1].shape[1]
    flat.shape, flat.buffer = [step.outputs[0].shape[0], width], 0
    flat.shapeSignature = [-1, width] if step.inputs[0].has_dynamic_batch else None
    sizes = _add_constant(model, np.array([-1, width], np.int32), schema.TensorType.INT32)
    source, step.operator.inputs[0] = step.operator.inputs[0], _add_tensor(model, flat)
    code, operators = add_code(model, schema.BuiltinOperator.RESHAPE), model.subgraphs[0].operators
    reshape = schema.OperatorT(code, [source, sizes], step.operator.inputs[:1])
    operators.insert(operators.index(step.operator), reshape)


def _widen_after_lookup(model: Any, step: Step) -> None:
    """The GPU looks up nothing in a widened fp16 table, so the rows are widened instead."""
    graph, lookup = model.subgraphs[0], step.operator
    (tokens, table), rows = lookup.inputs, copy(step.outputs[0].tensor)
    widening = next(operator for operator in graph.operators if table in operator.outputs)
    rows.type, rows.buffer = schema.TensorType.FLOAT16, 0
    narrow = _add_tensor(model, rows)
    cast = schema.OperatorT(add_code(model, schema.BuiltinOperator.CAST), [narrow], lookup.outputs)
    gather = schema.OperatorT(
        add_code(model, schema.BuiltinOperator.GATHER),
        [widening.inputs[0], tokens],
        [narrow],
        schema.BuiltinOptions.GatherOptions,
        schema.GatherOptionsT(),
    )
    place = graph.operators.index(lookup)
    graph.operators[place : place + 1] = [gather, cast]
    if not any(table in operator.inputs for operator in graph.operators):
        graph.operators.remove(widening)


def repair_for_gpu(path: Path) -> None:
    model = flatbuffer_utils.read_model(str(path))
    steps = list(steps_of(model))
    unpooled = {i for step in steps if step.name != "MAX_POOL_2D" for i in step.operator.inputs}
    unpooled.update(model.subgraphs[0].outputs)
    halves = [step for step in steps if step.name == "DEQUANTIZE" and step.inputs[0].is_fp16]
    widened = {step.operator.outputs[0] for step in halves}
    repairs = [(_flatten_first, step) for step in steps if step.flattens_in_int8]
    for step in steps:
        if step.filler == -np.inf and step.operator.outputs[0] not in unpooled:
            repairs.append((_pad_with_lowest, step))
        if step.name == "EMBEDDING_LOOKUP" and step.operator.inputs[1] in widened:
            repairs.append((_widen_after_lookup, step))
    for repair, step in repairs:
        repair(model, step)
    if repairs:
        flatbuffer_utils.write_model(model, str(path))
