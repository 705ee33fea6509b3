"""Reads the gradient of a value in the middle of a model."""

from collections.abc import Callable

from torch import Tensor


def on_gradient(output: Tensor, receive: Callable[[Tensor], None]) -> Tensor:
    """`output`, made to report its gradient even if it is later changed in place."""
    if output._is_view() or not output.requires_grad:
        output = output + output.new_zeros((), requires_grad=True)
    output.register_hook(receive)
    return output
