"""Core ML, as an ML program."""

from pocketrank.backends.base import Backend
from pocketrank.backends.coreml.convert import convert, load
from pocketrank.backends.coreml.evaluate import evaluate
from pocketrank.backends.coreml.read import read
from pocketrank.plan.cost import CostModel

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
)

BACKEND = Backend(
    "coreml",
    ("coremltools",),
    COSTS,
    load,
    convert,
    read,
    max_rank=5,
    respelled=RESPELLED,
    evaluate=evaluate,
)
