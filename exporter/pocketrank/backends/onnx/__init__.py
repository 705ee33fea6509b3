"""ONNX, for ONNX Runtime."""

from functools import partial

from pocketrank.backends.base import Backend
from pocketrank.graph.ops import LOOPS, TRANSPOSED_CONVS
from pocketrank.plan.cost import CostModel
from pocketrank.quantize.schemes import (
    DYNAMIC,
    HALF_WEIGHTS,
    INDEXING,
    INT8,
    PRODUCTS,
    STATIC,
    Rounding,
)

COSTS = CostModel(
    channels_last=False,
    lanes=16,
    rank_multiples=(4, 8, 16),
    per_op=500,
    per_run=5,
    per_scattered=2.5,
    per_packed=0.13,
    ragged_conv=4,
)


RESPELLED = (
    # Wrong on some inputs.
    *("log_sigmoid", "logaddexp", "atan2", "scaled_dot_product_attention"),
    "avg_pool2d",
    # Missing.
    *("adaptive_max_pool1d", "adaptive_max_pool2d", "median", "kthvalue"),
)

_int8 = partial(Rounding, INT8, uncounted=LOOPS | INDEXING)
ROUNDINGS = (
    HALF_WEIGHTS,
    _int8("static", STATIC, has_regions=True),
    _int8("dynamic", DYNAMIC, scaling=PRODUCTS, scales_rows=False, untouched=TRANSPOSED_CONVS),
)

BACKEND = Backend(
    "onnx",
    ("onnx", "onnxscript", "onnxruntime"),
    COSTS,
    ROUNDINGS,
    has_int64=True,
    respelled=RESPELLED,
)
