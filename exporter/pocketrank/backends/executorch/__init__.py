"""ExecuTorch, with its XNNPACK delegate."""

from pocketrank.backends.base import Backend
from pocketrank.backends.executorch.convert import convert, load
from pocketrank.backends.executorch.read import read
from pocketrank.plan.cost import XNNPACK

RESPELLED = (
    # Wrong on some inputs.
    *("gelu", "remainder", "upsample_bilinear2d", "group_norm", "instance_norm"),
    # Missing.
    *("erfc", "var_mean", "std_mean", "round", "bucketize", "prelu"),
    *("adaptive_max_pool2d", "conv3d", "avg_pool3d", "col2im"),
    *("sort", "argsort", "median", "kthvalue", "pad", "constant_pad_nd"),
)

BACKEND = Backend(
    "executorch", ("executorch",), XNNPACK, load, convert, read, has_int64=True, respelled=RESPELLED
)
