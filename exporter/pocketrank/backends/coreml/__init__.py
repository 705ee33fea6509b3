"""Core ML, as an ML program."""

from pocketrank.backends.base import Backend
from pocketrank.plan.cost import CostModel
from pocketrank.quantize.schemes import INT8, Rounding

# Apple's guidance for the Neural Engine: (batch, channels, 1, width) through 1x1 convs, few
# transposes, and a last axis that is stored padded to 64 bytes.
COSTS = CostModel(
    channels_last=False,
    lanes=16,
    rank_multiples=(16,),
    per_op=2000,
    per_run=8,
    per_scattered=1,
    row_alignment=32,
    linear_penalty=1.25,
    tiles=False,
)


# The other formats need these too. What only Core ML needs is in its own `spellings`.
RESPELLED = (
    *("atan2", "avg_pool2d", "bucketize", "col2im", "erfc", "kthvalue", "log_sigmoid", "logaddexp"),
    *("median", "prelu", "round", "softplus", "std_mean", "upsample_bicubic2d", "var_mean"),
    *("adaptive_max_pool1d", "adaptive_max_pool2d"),
)

_WEIGHTS = "Weights are int8 per channel, and activations"
ROUNDINGS = (
    Rounding(INT8, "dynamic", f"{_WEIGHTS} fp16."),
    Rounding(
        INT8, "dynamic", f"{_WEIGHTS} fp32, since fp16 missed the limits.", computes_in_fp32=True
    ),
)

BACKEND = Backend("coreml", ("coremltools",), COSTS, ROUNDINGS, max_rank=5, respelled=RESPELLED)
