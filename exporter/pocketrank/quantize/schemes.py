"""How each format rounds weights and activations at low precision."""

from dataclasses import dataclass
from typing import Literal

from pocketrank.quantize.recipe import Mode
from pocketrank.quantize.stages import CONVS, LOOKUPS, LOOPS, MATMULS, TRANSPOSED_CONVS


@dataclass(frozen=True)
class Scheme:
    mode: Mode | Literal["half"]
    # The file's first note.
    summary: str
    # Whether the values between stages are narrow too.
    has_regions: bool = False
    # The kinds of stage that scale their own input as they run, and whether they do so by row.
    scaling: frozenset[str] = frozenset()
    scales_rows: bool = True
    # The kinds of stage that the vendor leaves in float.
    untouched: frozenset[str] = frozenset()
    # The kinds that it narrows only in part, or not always. The notes count them as float.
    uncounted: frozenset[str] = frozenset()
    # Whether the converter merges a multiplication by a constant into the next weights.
    folds_scales: bool = False
    # Whether to ask for fp32 arithmetic from a converter that would use fp16.
    computes_in_fp32: bool = False


_STATIC, _DYNAMIC = (f"{mode} int8, with weights per channel." for mode in ("Static", "Dynamic"))
_PRODUCTS = frozenset({"linear", *MATMULS})
_ALL_CONVS = frozenset(CONVS | TRANSPOSED_CONVS)

_LOOPS, _INDEXING = frozenset(LOOPS), frozenset(LOOKUPS - {"embedding"})
_NOT_IN_EXECUTORCH = frozenset(LOOKUPS | MATMULS | {"conv3d", "conv_transpose3d"})

STATIC_INT8 = {
    "executorch": Scheme("static", _STATIC, True, untouched=_NOT_IN_EXECUTORCH, uncounted=_LOOPS),
    "litert": Scheme("static", _STATIC, True, folds_scales=True),
    "onnx": Scheme("static", _STATIC, True, uncounted=_LOOPS | _INDEXING),
}
DYNAMIC_INT8 = {
    "executorch": Scheme(
        "dynamic",
        _DYNAMIC,
        scaling=_PRODUCTS,
        untouched=_ALL_CONVS | _NOT_IN_EXECUTORCH,
        uncounted=_LOOPS,
    ),
    "litert": Scheme(
        "dynamic",
        _DYNAMIC,
        scaling=_PRODUCTS | _ALL_CONVS | _LOOPS,
        uncounted=_INDEXING,
        folds_scales=True,
    ),
    "onnx": Scheme(
        "dynamic",
        _DYNAMIC,
        scaling=_PRODUCTS,
        scales_rows=False,
        untouched=frozenset(TRANSPOSED_CONVS),
        uncounted=_LOOPS | _INDEXING,
    ),
}
_WEIGHTS_ONLY = "Weights are int8 per channel, and activations"
CORE_ML_INT8 = [
    Scheme("dynamic", f"{_WEIGHTS_ONLY} fp16."),
    Scheme(
        "dynamic", f"{_WEIGHTS_ONLY} fp32, since fp16 missed the limits.", computes_in_fp32=True
    ),
]
_HALF_WEIGHTS = Scheme("half", "Weights are fp16, and the arithmetic is fp32.")
# Core ML's converter chooses for itself what stays in fp32.
FP16 = {
    "executorch": Scheme("half", "Stages compute in fp16.", has_regions=True),
    "litert": _HALF_WEIGHTS,
    "onnx": _HALF_WEIGHTS,
}
