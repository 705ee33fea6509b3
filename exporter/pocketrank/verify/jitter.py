"""Shows how far rounding alone moves a model's outputs, by running it with tiny errors added."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from pocketrank.graph.ops import PERMUTES, RESHAPES, op_name
from pocketrank.graph.run import Cursor

# Several times what one fp32 operation rounds by, since a runtime also sums in its own order.
NOISE = 1e-6
# These only pick or move values, so every runtime gives the same ones.
_EXACT = {
    *(*RESHAPES, *PERMUTES, "slice", "select", "cat", "stack", "pad", "embedding", "index"),
    *("relu", "max", "min", "amax", "amin", "max_pool2d", "where", "masked_fill", "clamp", "abs"),
}
# The order that these give to equal values is each runtime's own.
_ORDERING = {"topk", "sort", "argsort", "kthvalue", "median"}
_DECIDING = {*_ORDERING, "argmax", "argmin", "max", "min", "gt", "ge", "lt", "le"}
# Runtimes compute these to a fixed number of decimals, however small the result is.
_APPROXIMATED = {"sigmoid", "tanh", "erf", "gelu", "silu", "mish", "softplus", "elu", "selu"}
_DRAWS = 65_521


@cache
def _factors() -> Tensor:
    return 1 + NOISE * torch.randn(2 * _DRAWS, generator=torch.Generator().manual_seed(0))


def jittered(module: GraphModule, inputs: Sequence[Tensor], seed: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(seed)

    def factors(like: Tensor) -> Tensor:
        """Drawing new numbers for every value would take longer than the model does."""
        start = int(torch.randint(_DRAWS, (), generator=generator))
        drawn = _factors()[start : start + min(_DRAWS, like.numel())]
        return drawn.repeat(-(-like.numel() // _DRAWS))[: like.numel()].view(like.shape)

    def watch(node: Node, value: Any) -> Any:
        if not isinstance(value, Tensor) or value.dtype != torch.float32 or node.op == "get_attr":
            return value
        if any(op_name(user) in _DECIDING for user in node.users) and value.isnan().any():
            # A choice between NaNs is arbitrary, so it goes one way in one run and not in the next.
            ramp = torch.linspace(1e30, 2e30, value.numel()).view(value.shape)
            value = torch.where(value.isnan(), ramp * (-1) ** seed, value)
        if any(op_name(user) in _ORDERING for user in node.users):
            return value * factors(value) + 1e-24 * (factors(value) - 1)
        if op_name(node) in _EXACT:
            return value
        if op_name(node) in _APPROXIMATED and value.numel():
            peak = value.nan_to_num(0, 0, 0).abs().max().clamp_min(1)
            return value * factors(value) + 0.2 * peak * (factors(value) - 1).abs()
        # Whole numbers are masks, counts and ids, which are computed exactly.
        return torch.where(value == value.round(), value, value * factors(value))

    with torch.no_grad():
        return Cursor(module, inputs, watch).finish()
