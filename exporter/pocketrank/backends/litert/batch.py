"""A dynamic batch for LiteRT, whose converter takes fixed shapes only.

The model is converted at two batch sizes. Whatever differs between the files depends on the batch,
and is rewritten in a form that the runtime resolves for itself.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from pocketbench.errors import PocketError
from pocketrank.backends.litert.edits import add_buffer, add_code

# Primes that seldom occur as sizes, so that the converter treats both models alike.
BATCHES = (11, 13)
# For each operand that may depend on the batch, the value that means "whatever there is".
OPEN_ENDED = {("RESHAPE", 1): -1, ("SLICE", 2): -1, ("STRIDED_SLICE", 2): 2**31 - 1}
SHAPES = {("BROADCAST_TO", 1), ("TRANSPOSE_CONV", 0)}
BROADCASTING = {
    *("ADD", "SUB", "MUL", "DIV", "POW", "MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD"),
    *("SELECT_V2", "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
    *("LOGICAL_AND", "LOGICAL_OR", "SQUARED_DIFFERENCE"),
}
INT32 = schema.TensorType.INT32


def _refusal(cause: str) -> PocketError:
    return PocketError(f"LiteRT cannot have a dynamic batch here: {cause}. Export a fixed one.")


class _Editor:
    """Adds tensors to a model. Its own may be shared with operations that need them unchanged."""

    def __init__(self, model: Any, batched_input: int) -> None:
        self.model, self.graph, self.batched_input = model, model.subgraphs[0], batched_input
        self.prelude: list[Any] = []

    def _tensor(self, shape: Any, kind: int, buffer: int = 0) -> int:
        number = len(self.graph.tensors)
        self.graph.tensors.append(schema.TensorT(shape, kind, buffer, b"any_batch_%d" % number))
        return number

    def constant(self, values: Any, kind: int = INT32) -> int:
        return self._tensor(values.shape, kind, add_buffer(self.model, values))

    def _compute(self, code: int, inputs: list[int], shape: list[int], **options: Any) -> int:
        opcode, result = add_code(self.model, code), self._tensor(shape, INT32)
        self.prelude.append(schema.OperatorT(opcode, inputs, [result], **options))
        return result

    @cached_property
    def _batch(self) -> int:
        shape = self._compute(
            schema.BuiltinOperator.SHAPE,
            [self.batched_input],
            [len(self.graph.tensors[self.batched_input].shape)],
            builtinOptionsType=schema.BuiltinOptions.ShapeOptions,
            builtinOptions=schema.ShapeOptionsT(INT32),
        )
        bounds = [self.constant(np.array([bound], np.int32)) for bound in (0, 1, 1)]
        return self._compute(
            schema.BuiltinOperator.STRIDED_SLICE,
            [shape, *bounds],
            [1],
            builtinOptionsType=schema.BuiltinOptions.StridedSliceOptions,
            builtinOptions=schema.StridedSliceOptionsT(),
        )

    def _reshaped(self, value: int, sizes: list[int]) -> int:
        inputs = [value, self.constant(np.array(sizes, np.int32))]
        return self._compute(schema.BuiltinOperator.RESHAPE, inputs, [*map(abs, sizes)])

    def sample_numbers(self, rank: int) -> int:
        """0, 1, 2 and so on along the batch, as transformers index their masks."""
        start, step = (self.constant(np.array(bound, np.int32)) for bound in (0, 1))
        bounds = [start, self._reshaped(self._batch, []), step]
        numbers = self._compute(schema.BuiltinOperator.RANGE, bounds, [1])
        return self._reshaped(numbers, [-1] + [1] * (rank - 1))

    def shape(self, sizes: Any, varies: Any) -> int:
        """The sizes, with the batch that is fed in place of those that vary."""
        pairs = zip(sizes.astype(np.int32)[:, None], varies, strict=True)
        return self._compute(
            schema.BuiltinOperator.CONCATENATION,
            [self._batch if is_batch else self.constant(size) for size, is_batch in pairs],
            [len(sizes)],
            builtinOptionsType=schema.BuiltinOptions.ConcatenationOptions,
            builtinOptions=schema.ConcatenationOptionsT(),
        )


def _opened(editor: _Editor, name: str, place: int, kind: int, ours: Any, theirs: Any) -> int:
    """A tensor to stand for a constant that is `ours` at one batch and `theirs` at the other."""
    if (name, place) in OPEN_ENDED:
        sizes = np.where(ours == theirs, ours, OPEN_ENDED[name, place])
        return editor.constant(sizes.astype(np.int32))
    if (name, place) in SHAPES and (ours[ours != theirs] == BATCHES[0]).all():
        return editor.shape(ours, ours != theirs)
    if kind == INT32 and np.array_equal(ours.ravel(), range(BATCHES[0])) and len(ours) > 1:
        return editor.sample_numbers(ours.ndim)
    if name in BROADCASTING:
        axes = zip(ours.shape, theirs.shape, strict=True)
        sample = ours[tuple(slice(None if mine == other else 1) for mine, other in axes)]
        if (ours == sample).all() and (theirs == sample).all():
            return editor.constant(sample, kind)
    raise _refusal(f"its {name} operation needs the batch size as a constant")


def _constant(model: Any, number: int) -> Any:
    """As integers of the elements' width, whatever their type."""
    tensor = model.subgraphs[0].tensors[number]
    data = model.buffers[tensor.buffer].data
    if number < 0 or data is None or not len(data):
        return None
    width = len(data) // int(np.prod(tensor.shape))
    return np.frombuffer(data, f"i{width}").reshape(tensor.shape)


def merge_batches(paths: list[Path], batched_input: int, out: Path) -> None:
    """`paths` hold the model at each of `BATCHES`. The result starts at batch 1."""
    models = [flatbuffer_utils.read_model_with_mutable_tensors(str(path)) for path in paths]
    graphs = [model.subgraphs[0] for model in models]
    names = [
        [flatbuffer_utils.opcode_to_name(model, op.opcodeIndex) for op in graph.operators]
        for model, graph in zip(models, graphs, strict=True)
    ]
    if names[0] != names[1]:
        raise _refusal("its operations change with the batch size")
    pairs = set(zip(graphs[0].inputs, graphs[1].inputs, strict=True))
    editor = _Editor(models[0], graphs[0].inputs[batched_input])
    for name, ours, theirs in zip(names[0], *(graph.operators for graph in graphs), strict=True):
        pairs.update(zip(ours.outputs, theirs.outputs, strict=True))
        ours.inputs = list(ours.inputs)
        for place, numbers in enumerate(zip(ours.inputs, theirs.inputs, strict=True)):
            constants = [*map(_constant, models, numbers)]
            if constants[0] is not None and not np.array_equal(*constants):
                kind = graphs[0].tensors[numbers[0]].type
                ours.inputs[place] = _opened(editor, name, place, kind, *constants)
    graphs[0].operators[:0] = editor.prelude
    for ours, theirs in pairs:
        tensor = graphs[0].tensors[ours]
        sizes = np.array(tensor.shape)
        varies = sizes != graphs[1].tensors[theirs].shape
        if varies.any():
            tensor.shapeSignature = np.where(varies, -1, sizes).tolist()
            tensor.shape = np.where(varies, sizes // BATCHES[0], sizes).tolist()
    flatbuffer_utils.write_model(models[0], str(out))
