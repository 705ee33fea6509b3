"""ONNX, for ONNX Runtime."""

from pocketrank.backends.base import Backend
from pocketrank.backends.onnx.convert import convert, load
from pocketrank.backends.onnx.read import read
from pocketrank.plan.cost import CostModel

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

BACKEND = Backend(
    "onnx",
    ("onnx", "onnxscript", "onnxruntime"),
    COSTS,
    load,
    convert,
    read,
    has_int64=True,
    respelled=RESPELLED,
)
