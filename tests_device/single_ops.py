"""Cuts a `.tflite` file into files of one operation each, since one refused op hides the others."""

from copy import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.tools import flatbuffer_utils


def _alone(model, operator, inputs):
    graph, part = copy(model.subgraphs[0]), copy(model)
    used = [index for index in dict.fromkeys([*operator.inputs, *operator.outputs]) if index >= 0]
    moved = {index: place for place, index in enumerate(used)} | {-1: -1}
    graph.tensors, graph.operators = [graph.tensors[index] for index in used], [copy(operator)]
    graph.operators[0].inputs = [moved[index] for index in operator.inputs]
    graph.outputs = graph.operators[0].outputs = [moved[index] for index in operator.outputs]
    graph.inputs = [moved[index] for index in inputs]
    ports = [
        [schema.TensorMapT(f"port{index}", index) for index in side]
        for side in (graph.inputs, graph.outputs)
    ]
    part.subgraphs = [graph, *model.subgraphs[1:]]
    part.signatureDefs = [schema.SignatureDefT(*ports, "main", 0)]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(part))


def single_ops(path, arrays):
    """Each distinct operation's description, file, and inputs and outputs in a run on the CPU."""
    model = flatbuffer_utils.read_model(str(path))
    graph = model.subgraphs[0]
    interpreter = Interpreter(
        str(path),
        experimental_preserve_all_tensors=True,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(port["index"], array.astype(port["dtype"]))
    interpreter.invoke()
    computed = {*graph.inputs, *(index for op in graph.operators for index in op.outputs)}

    def described(index):
        array = interpreter.get_tensor(index)
        if index not in computed and array.dtype == np.int32 and array.size <= 8:
            return str(array.tolist())
        return "stored " * (index not in computed) + f"{array.dtype}{list(array.shape)}"

    found, moves = {}, set()
    for operator in graph.operators:
        operands = [index for index in operator.inputs if index >= 0]
        name = flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex)
        title = f"{name}({', '.join(map(described, operands))})"
        # Moves are most of a file, and much alike.
        is_move = name in ("RESHAPE", "TRANSPOSE", "SLICE")
        kind = (name, *(len(graph.tensors[i].shape) for i in (operands[0], operator.outputs[0])))
        if title not in found and not (is_move and kind in moves):
            moves.add(kind)
            inputs = [index for index in dict.fromkeys(operands) if index in computed]
            sides = [
                [np.copy(interpreter.get_tensor(i)) for i in side]
                for side in (inputs, operator.outputs)
            ]
            found[title] = (_alone(model, operator, inputs), *sides)
    return found
