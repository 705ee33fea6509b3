"""How a model file presents the model's inputs and outputs."""

from dataclasses import dataclass
from math import prod

from torch import Tensor

from pocketrank.lowering.layer import TO_CHANNELS_LAST
from pocketrank.plan.ops import Shape


@dataclass(frozen=True)
class Interface:
    """Tensors are as in PyTorch, but for these departures."""

    # Floating-point tensors of rank 4 are (batch, height, width, channels).
    channels_last: bool = False
    # Trailing axes past this rank are flattened into one.
    max_rank: int | None = None

    def moves_channels(self, tensor: Tensor) -> bool:
        return self.channels_last and tensor.dim() == 4 and tensor.is_floating_point()

    def flattened(self, shape: Shape) -> Shape:
        if self.max_rank is None or len(shape) <= self.max_rank:
            return shape
        return (*shape[: self.max_rank - 1], prod(shape[self.max_rank - 1 :]))

    def present(self, tensor: Tensor, like: Tensor | None = None) -> Tensor:
        """With `like`, the tensor is laid out as that one would be."""
        if self.moves_channels(tensor if like is None else like):
            tensor = tensor.permute(TO_CHANNELS_LAST)
        # Through a flat view, or an axis of size 1 keeps a stride that ExecuTorch takes for NHWC.
        return tensor.contiguous().view(-1).view(self.flattened(tuple(tensor.shape)))
