"""LiteRT (TFLite), with its XNNPACK delegate."""

from pocketrank.backends.base import Backend
from pocketrank.backends.litert.convert import convert, load
from pocketrank.backends.litert.read import read
from pocketrank.plan.cost import XNNPACK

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

BACKEND = Backend(
    "litert",
    ("litert-torch", "ai-edge-litert"),
    XNNPACK,
    load,
    convert,
    read,
    respelled=RESPELLED,
)
