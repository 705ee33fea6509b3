"""Methods that cannot be traced well, replaced by equal ones that can."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pocketrank.nn.cells import recur


def _tltorch_embedding(self: Any, input: Tensor, indices: int = 0) -> Tensor:
    # The original computes its indices in NumPy, which a trace would freeze or refuse.
    weight = self.weight if self.n_layers == 1 else self.weight[indices, :, :]
    table = weight if isinstance(weight, Tensor) else weight.to_tensor()
    return functional.embedding(input, table.reshape(self.num_embeddings, self.embedding_dim))


def _recurrence(self: Any, projected: Tensor, state: Tensor) -> Tensor:
    # Traced step by step, a long sequence would take minutes.
    weight, bias = self.hidden_map.weight, self.hidden_map.bias
    bias = torch.zeros(len(weight)) if bias is None else bias
    states: Tensor = recur(self.kind, projected, state, weight, bias)
    return states


# By package, class and method.
REPLACEMENTS: dict[tuple[str, str, str], Callable[..., Tensor]] = {
    ("tltorch", "FactorizedEmbedding", "forward"): _tltorch_embedding,
    ("pocketrank", "Recurrent", "states"): _recurrence,
}


@contextmanager
def adapted(model: nn.Module) -> Iterator[None]:
    """A subclass that overrides such a method keeps its own."""
    replaced = []
    for module, ((package, name, method), replacement) in product(
        model.modules(), REPLACEMENTS.items()
    ):
        owner = next((kind for kind in type(module).__mro__ if method in vars(kind)), object)
        if (owner.__module__.partition(".")[0], owner.__name__) == (package, name):
            vars(module)[method] = MethodType(replacement, module)
            replaced.append((module, method))
    try:
        yield
    finally:
        for module, method in replaced:
            del vars(module)[method]
