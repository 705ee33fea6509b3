"""Layers whose own forward cannot be traced, given an equal one that can."""

from types import MethodType
from typing import Any

from torch import Tensor, nn
from torch.nn import functional


def _tltorch_embedding(self: Any, input: Tensor, indices: int = 0) -> Tensor:
    # The original computes its indices in NumPy, which a trace would freeze or refuse.
    weight = self.weight if self.n_layers == 1 else self.weight[indices, :, :]
    table = weight if isinstance(weight, Tensor) else weight.to_tensor()
    return functional.embedding(input, table.reshape(self.num_embeddings, self.embedding_dim))


FORWARDS = {("tltorch", "FactorizedEmbedding"): _tltorch_embedding}


def adapt(model: nn.Module) -> list[nn.Module]:
    """Override the forward of each such layer in place, and return those layers."""
    adapted = []
    for module in model.modules():
        owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
        forward = FORWARDS.get((owner.__module__.partition(".")[0], owner.__name__))
        if forward:
            module.forward = MethodType(forward, module)
            adapted.append(module)
    return adapted
