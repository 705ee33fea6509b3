"""ExecuTorch, with its XNNPACK delegate."""

from pocketrank.backends.base import Backend
from pocketrank.graph.ops import CONVS, LOOKUPS, LOOPS, MATMULS, TRANSPOSED_CONVS
from pocketrank.plan.cost import XNNPACK
from pocketrank.quantize.schemes import DYNAMIC, FP16, INT8, PRODUCTS, STATIC, Rounding

RESPELLED = (
    # Wrong on some inputs.
    *("gelu", "remainder", "upsample_bilinear2d", "group_norm", "instance_norm"),
    # Missing.
    *("erfc", "var_mean", "std_mean", "round", "bucketize", "prelu"),
    *("adaptive_max_pool2d", "conv3d", "avg_pool3d", "col2im"),
    *("sort", "argsort", "median", "kthvalue", "pad", "constant_pad_nd"),
)

_FLOAT = LOOKUPS | MATMULS | {"conv3d", "conv_transpose3d"}
_DYNAMIC_FLOAT = _FLOAT | CONVS | TRANSPOSED_CONVS
ROUNDINGS = (
    Rounding(FP16, "half", "Stages compute in fp16.", has_regions=True),
    Rounding(INT8, "static", STATIC, has_regions=True, untouched=_FLOAT, uncounted=LOOPS),
    Rounding(INT8, "dynamic", DYNAMIC, scaling=PRODUCTS, untouched=_DYNAMIC_FLOAT, uncounted=LOOPS),
)

BACKEND = Backend(
    "executorch", ("executorch",), XNNPACK, ROUNDINGS, has_int64=True, respelled=RESPELLED
)
