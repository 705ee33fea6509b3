"""Rewrites what the GPU would get wrong in common models. The CPU's results stay the same."""

from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from pocketrank.backends.litert.gpu import Step, steps_of


def _add_tensor(model: Any, tensor: Any) -> int:
    tensors = model.subgraphs[0].tensors
    tensor.name = b"for_gpu_%d" % len(tensors)
    tensors.append(tensor)
    return len(tensors) - 1


def _add_constant(model: Any, values: Any, kind: int) -> int:
    model.buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
    return _add_tensor(model, schema.TensorT(list(values.shape), kind, len(model.buffers) - 1))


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
    code, operators = schema.BuiltinOperator.RESHAPE, model.subgraphs[0].operators
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
    reshape = schema.OperatorT(len(model.operatorCodes) - 1, [source, sizes], step.operator.inputs[:1])
    operators.insert(operators.index(step.operator), reshape)


def repair_for_gpu(path: Path) -> None:
    model = flatbuffer_utils.read_model(str(path))
    steps, graph = list(steps_of(model)), model.subgraphs[0]
    seen = {i for step in steps if step.name != "MAX_POOL_2D" for i in step.operator.inputs}
    seen.update(graph.outputs)
    tensors_before = len(graph.tensors)
    for step in steps:
        if step.flattens_in_int8:
            _flatten_first(model, step)
        elif step.name == "PADV2" and step.operator.outputs[0] not in seen:
            filler = step.inputs[2]
            if filler.is_infinite_scalar and filler.values(np.float32)[0] < 0:
                _pad_with_lowest(model, step)
    if len(graph.tensors) > tensors_before:
        flatbuffer_utils.write_model(model, str(path))
