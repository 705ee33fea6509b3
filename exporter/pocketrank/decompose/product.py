"""The matrix product in which fitting spends most of its time."""

import torch
import torch.nn.functional as F
from torch import Tensor


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, large ones through oneDNN: on AMD processors MKL runs at half its speed.

    It is fastest when `right` is a transposed view.
    """
    is_large = left.numel() * right.shape[1] > 2**26
    is_plain = left.is_cpu and left.dtype == torch.float32
    if is_large and is_plain and torch.backends.mkldnn.is_available():
        operands = (matrix.contiguous().to_mkldnn() for matrix in (left, right.T))
        return F.linear(*operands).to_dense()
    return left @ right
