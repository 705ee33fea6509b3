"""Whether LiteRT's GPU compiler takes a whole file and computes it right, judged without a GPU.

The rules follow its `model_builder.cc` and `gpu_compatibility.cc`. The device tests hold them
against the compiler itself, which is also where the cases of wrong numbers were found.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from pocketbench.manifest import GpuFit

MAX_RANK = 4
MAX_CAUSES = 3


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The compiler's operations, by the types that they take beside floats and quantized values.
_ANY_TYPE = _names(
    "BITCAST CAST CONCATENATION DYNAMIC_UPDATE_SLICE GATHER PACK PAD PADV2 RESHAPE REVERSE_V2 "
    "SELECT SELECT_V2 SLICE STRIDED_SLICE TRANSPOSE"
)
_INTEGERS = _ANY_TYPE | _names(
    "ABS ADD ATAN2 COS DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL NEG REDUCE_MAX REDUCE_MIN "
    "REDUCE_PROD RIGHT_SHIFT SIGN SIN SUB SUM TILE EMBEDDING_LOOKUP ONE_HOT BITWISE_XOR "
    "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
)
_KNOWN = _INTEGERS | _names(
    "ADD_N ARG_MAX AVERAGE_POOL_2D BATCH_MATMUL CEIL CONV_2D CUMSUM DEPTH_TO_SPACE "
    "DEPTHWISE_CONV_2D DEQUANTIZE ELU EXP FLOOR FULLY_CONNECTED GELU HARD_SWISH LEAKY_RELU LOG "
    "LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD POW PRELU QUANTIZE "
    "REDUCE_ALL REDUCE_ANY RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESIZE_BILINEAR "
    "RESIZE_NEAREST_NEIGHBOR ROUND RSQRT SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE "
    "SQUARED_DIFFERENCE TANH TOPK_V2 TRANSPOSE_CONV UNPACK"
)
_PADS = _names("PAD PADV2 MIRROR_PAD")
_TYPES = schema.TensorType
_FIXED_BATCH = "it computes shapes as it runs (export a fixed batch)"
_INSTEAD_OF_A_NAME = {"DENSIFY": "it stores weights sparsely", "SHAPE": _FIXED_BATCH}


@dataclass(frozen=True)
class Operand:
    """`data` is None unless the file stores it."""

    tensor: Any
    data: Any

    @property
    def shape(self) -> list[int]:
        return [] if self.tensor.shape is None else list(self.tensor.shape)

    @property
    def has_dynamic_batch(self) -> bool:
        return self.tensor.shapeSignature is not None and -1 in self.tensor.shapeSignature

    @property
    def is_fp16(self) -> bool:
        return bool(self.tensor.type == _TYPES.FLOAT16)

    def values(self, dtype: Any) -> Any:
        return np.frombuffer(self.data, dtype)


@dataclass(frozen=True)
class Step:
    name: str
    operator: Any
    inputs: list[Operand]
    outputs: list[Operand]

    @property
    def filler(self) -> float | None:
        """The float that it pads with, if it is such an operation."""
        last = self.inputs[-1] if self.name == "PADV2" else None
        if last is None or last.data is None or last.tensor.type != _TYPES.FLOAT32:
            return None
        return float(last.values(np.float32)[0])

    @property
    def flattens_in_int8(self) -> bool:
        """The GPU gives wrong numbers for such a matmul."""
        if self.name != "FULLY_CONNECTED" or self.inputs[1].tensor.type != _TYPES.INT8:
            return False
        before, after = self.inputs[0].shape, self.outputs[0].shape
        return len(before) > len(after) and before[0] != after[0]


def steps_of(model: Any) -> Iterator[Step]:
    graph = model.subgraphs[0]

    def operands(indices: Any) -> list[Operand]:
        tensors = [graph.tensors[index] for index in indices if index >= 0]
        stored = [model.buffers[tensor.buffer].data for tensor in tensors]
        return list(map(Operand, tensors, [None if d is None or not len(d) else d for d in stored]))

    for operator in graph.operators or ():
        name = flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex)
        yield Step(name, operator, operands(operator.inputs), operands(operator.outputs))


def _is_refused(step: Step) -> bool:
    """The limits of single operations."""
    first, last, result = step.inputs[0], step.inputs[-1], step.outputs[0]
    options = step.operator.builtinOptions
    match step.name:
        case "PAD" | "PADV2" | "MIRROR_PAD":
            return len(first.shape) < 3
        case "SELECT" | "SELECT_V2":
            return any(x.shape not in ([], [1], result.shape) for x in step.inputs[1:])
        case "SLICE":
            return first.data is not None or any(x.data is None for x in step.inputs[1:])
        case "STRIDED_SLICE":
            return bool(options.shrinkAxisMask or min(last.values(np.int32)) < 0)
        case "GATHER":
            return len(last.shape) != 1 or last.tensor.type != _TYPES.INT32
        case "FULLY_CONNECTED" | "CONV_2D" | "BATCH_MATMUL":
            return first.data is not None
        case "DEQUANTIZE":
            return False
    computed = [x for x in step.inputs if x.data is None]
    return not computed or (len(computed) > 1 and any(not x.shape for x in computed))


def _is_miscomputed(step: Step) -> bool:
    """The compiler takes these without complaint."""
    shape = step.inputs[0].shape
    if step.name in _PADS and len(shape) == 3:
        return bool(shape[0] > 1 or step.outputs[0].shape[0] > 1)
    if step.name == "SOFTMAX":
        return len(shape) == 1
    if step.name == "CUMSUM" and (axis := step.inputs[1]).data is not None:
        return bool(axis.values(np.int32)[0] % len(shape) == 0 and shape[0] > 1)
    return step.flattens_in_int8


def _obstacle(step: Step) -> str | None:
    operands = step.inputs + step.outputs
    computed = {x.tensor.type for x in step.inputs if x.data is None}
    if step.name not in _KNOWN:
        return _INSTEAD_OF_A_NAME.get(step.name, f"the GPU has no {step.name}")
    if any(len(x.shape) > MAX_RANK for x in operands):
        return f"it has tensors of more than {MAX_RANK} axes"
    if {_TYPES.INT64, _TYPES.FLOAT64} & {*computed, *(x.tensor.type for x in step.outputs)}:
        return "it has 64-bit values"
    if _TYPES.INT32 in computed and step.name not in _INTEGERS:
        return f"the GPU has no {step.name} of integers"
    if step.name in ("SLICE", "STRIDED_SLICE") and step.inputs[0].has_dynamic_batch:
        return _FIXED_BATCH
    if _is_refused(step):
        return f"the GPU has no {step.name} of this form"
    if step.filler and not np.isfinite(step.filler):
        return "the GPU cannot pad with infinity"
    if _is_miscomputed(step):
        return f"the GPU's {step.name} is wrong for the shape {step.inputs[0].shape}"
    return None


def gpu_fit(path: Path) -> GpuFit:
    steps = steps_of(flatbuffer_utils.read_model(str(path)))
    causes = [*filter(None, dict.fromkeys(map(_obstacle, steps)))]
    if not causes:
        return GpuFit(suits=True)
    return GpuFit(suits=False, reason=f"Not for the GPU: {'; '.join(causes[:MAX_CAUSES])}.")
