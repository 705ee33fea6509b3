"""A dynamic batch for LiteRT, whose converter takes fixed shapes only.

The model is converted at two batch sizes. Whatever differs between the files depends on the batch,
and is rewritten in the form that the runtime resolves for itself.
"""

from pathlib import Path
from typing import Any

import numpy as np

from pocketbench.errors import PocketError

# Primes that seldom occur as sizes, so that the converter treats both models alike.
BATCHES = (11, 13)
# For each operand that may depend on the batch, the value that means "whatever there is".
OPEN_ENDED = {("RESHAPE", 1): -1, ("SLICE", 2): -1, ("STRIDED_SLICE", 2): 2**31 - 1}
BROADCASTING = {"ADD", "SUB", "MUL", "DIV"}


def _refusal(cause: str) -> PocketError:
    return PocketError(f"LiteRT cannot have a dynamic batch here: {cause}. Export a fixed one.")


def _one_sample(constants: list[Any], shapes: list[Any]) -> Any:
    """What the constants repeat along the batch, as bytes by element, if that is all they do."""
    arrays = [data.reshape(*shape, -1) for data, shape in zip(constants, shapes, strict=True)]
    sizes = zip(*shapes, strict=True)
    first = arrays[0][tuple(slice(None if ours == theirs else 1) for ours, theirs in sizes)]
    return first if all((array == first).all() for array in arrays) else None


def _open_operand(models: list[Any], operators: tuple[Any, ...], name: str, place: int) -> None:
    tensors = [
        m.subgraphs[0].tensors[op.inputs[place]] for m, op in zip(models, operators, strict=True)
    ]
    ours, theirs = (m.buffers[t.buffer].data for m, t in zip(models, tensors, strict=True))
    if ours is None or np.array_equal(ours, theirs):
        return
    constants, opened = [np.frombuffer(bytes(data), np.uint8) for data in (ours, theirs)], None
    if (name, place) in OPEN_ENDED:
        ours, theirs = (data.view(np.int32) for data in constants)
        opened = np.where(ours == theirs, ours, OPEN_ENDED[name, place]).astype(np.int32)
        opened = opened[:, None].view(np.uint8)
    elif name in BROADCASTING:
        opened = _one_sample(constants, [tensor.shape for tensor in tensors])
    if opened is None:
        raise _refusal(f"its {name} operation needs the batch size as a constant")
    # The tensor and its buffer may be shared with an operation that needs another value.
    model, buffer = models[0], type(models[0].buffers[0])(data=opened.ravel())
    tensor = type(tensors[0])(
        shape=opened.shape[:-1], type=tensors[0].type, buffer=len(model.buffers)
    )
    tensor.name = b"any_batch_%d" % len(model.buffers)  # The quantizer needs unique names.
    model.buffers.append(buffer)
    model.subgraphs[0].tensors.append(tensor)
    inputs = list(operators[0].inputs)
    inputs[place] = len(model.subgraphs[0].tensors) - 1
    operators[0].inputs = inputs


def merge_batches(paths: list[Path], out: Path) -> None:
    """`paths` hold the model at each of `BATCHES`. The result starts at batch 1."""
    from ai_edge_litert.tools import flatbuffer_utils

    models = [flatbuffer_utils.read_model_with_mutable_tensors(str(path)) for path in paths]
    graphs = [model.subgraphs[0] for model in models]
    names = [
        [flatbuffer_utils.opcode_to_name(model, op.opcodeIndex) for op in graph.operators]
        for model, graph in zip(models, graphs, strict=True)
    ]
    if names[0] != names[1]:
        raise _refusal("its operations change with the batch size")
    pairs = set(zip(graphs[0].inputs, graphs[1].inputs, strict=True))
    for name, *operators in zip(names[0], *(graph.operators for graph in graphs), strict=True):
        pairs.update(zip(*(op.outputs for op in operators), strict=True))
        for place in (n for n, tensor in enumerate(operators[0].inputs) if tensor >= 0):
            _open_operand(models, tuple(operators), name, place)
    for ours, theirs in pairs:
        tensor = graphs[0].tensors[ours]
        sizes = np.array(tensor.shape)
        varies = sizes != graphs[1].tensors[theirs].shape
        if varies.any():
            tensor.shapeSignature = np.where(varies, -1, sizes).tolist()
            tensor.shape = np.where(varies, sizes // BATCHES[0], sizes).tolist()
    flatbuffer_utils.write_model(models[0], str(out))
