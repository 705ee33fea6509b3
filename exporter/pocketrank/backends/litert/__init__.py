"""LiteRT (TFLite), with its XNNPACK delegate."""

from pocketrank.backends.base import Backend
from pocketrank.graph.ops import CONVS, LOOPS, TRANSPOSED_CONVS
from pocketrank.plan.cost import XNNPACK
from pocketrank.quantize.schemes import (
    DYNAMIC,
    HALF_WEIGHTS,
    INDEXING,
    INT8,
    PRODUCTS,
    STATIC,
    Rounding,
)

RESPELLED = (
    # Wrong on some inputs.
    *(
        "scaled_dot_product_attention",
        "upsample_nearest2d",
        "upsample_bilinear2d",
        "repeat",
        "tile",
    ),
    # Missing.
    *("erfc", "bucketize", "scatter_add", "index_add", "col2im", "adaptive_max_pool2d"),
    *("add", "sub", "__xor__", "conv1d", "conv_transpose1d", "conv_transpose2d", "one_hot"),
)

_SCALING = PRODUCTS | CONVS | TRANSPOSED_CONVS | LOOPS
ROUNDINGS = (
    HALF_WEIGHTS,
    Rounding(INT8, "static", STATIC, has_regions=True, folds_scales=True),
    Rounding(INT8, "dynamic", DYNAMIC, scaling=_SCALING, uncounted=INDEXING, folds_scales=True),
)

BACKEND = Backend(
    "litert", ("litert-torch", "ai-edge-litert"), XNNPACK, ROUNDINGS, respelled=RESPELLED
)
