"""What all factorized layers share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from pocketbench.errors import PocketError


class FactorizedLayer(nn.Module):
    """A layer whose weight is a product of factors."""

    def config(self) -> dict[str, Any]:
        """The constructor arguments that rebuild this layer, as plain JSON values."""
        raise NotImplementedError

    def factors(self) -> list[Tensor]:
        raise NotImplementedError

    def dense_weight(self) -> Tensor:
        """The weight of the dense layer that computes the same."""
        raise NotImplementedError

    @property
    def weight(self) -> Tensor:
        """For parents that read it, as `nn.TransformerEncoderLayer` does. Writes to it are lost."""
        return self.dense_weight()

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self.config().items())

    @classmethod
    def from_factors(
        cls, dense: nn.Module, factors: Sequence[Tensor], bias: Tensor | None, **config: Any
    ) -> Self:
        """A layer that holds these factors, with the device, type and mode of `dense`."""
        like = next(dense.parameters())
        if not isinstance(dense, nn.Embedding):
            config["bias"] = bias is not None
        layer = cls(**config, device="meta", dtype=like.dtype).to_empty(device=like.device)
        with torch.no_grad():
            for parameter, factor in zip(layer.factors(), factors, strict=True):
                parameter.copy_(factor.reshape(parameter.shape))
            if bias is not None:
                cast(Tensor, layer.bias).copy_(bias)
        return layer.train(dense.training)


@contextmanager
def naming(layer: object) -> Iterator[None]:
    """Say which layer an error is about."""
    try:
        yield
    except PocketError as error:
        raise PocketError(f"{layer}: {error}") from None
