"""Finds modules that do more than their class says."""

from torch import nn


def has_hooks(module: nn.Module) -> bool:
    """Also if its `forward` was replaced. A layer put in its place would lose either."""
    forward = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)
