"""Weight sharing: few distinct values per layer, which an app's zip archive stores cheaply."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

from pocketbench.errors import PocketError
from pocketrank.nn.sparse_vd import PRUNE_ABOVE, SparseVDLayer, SparseVDRecurrent

Module = TypeVar("Module", bound=nn.Module)

K_MEANS_STEPS = 30
# Far enough from the pruning threshold that no rounding of the weight can cross it.
SETTLED_LOG_VARIANCE = -100.0


def _clustered(values: Tensor, count: int) -> Tensor:
    """k-means in one dimension, started evenly so that the rare large weights get centres too."""
    centres = torch.linspace(values.min(), values.max(), count).to(values)
    for _ in range(K_MEANS_STEPS):
        nearest = torch.bucketize(values, (centres[1:] + centres[:-1]) / 2)
        centres = centres.scatter_reduce(0, nearest, values, "mean", include_self=False)
    return centres[nearest]


def _settle_pruning(layer: nn.Module) -> None:
    """Write the mask into the weights, since it would otherwise shift as they move."""

    def settle(weight: Tensor, log_variance: Tensor, log_alpha: Tensor) -> None:
        weight.mul_(log_alpha <= PRUNE_ABOVE)
        log_variance.copy_(torch.where(log_alpha <= PRUNE_ABOVE, SETTLED_LOG_VARIANCE, 0.0))

    if isinstance(layer, SparseVDRecurrent):
        for name, log_alpha in layer.log_alphas().items():
            settle(layer.layer.get_parameter(name), layer.log_sigma2[name], log_alpha)
    elif isinstance(layer, SparseVDLayer) and layer.log_sigma2 is not None:
        settle(layer.weight, layer.log_sigma2, layer.log_alpha)


@torch.no_grad()
def share_weights(model: Module, bits: int = 5) -> Module:
    """A copy for export, in which each weight tensor holds zeros and 2 ** bits other values.

    This changes the outputs a little: measure the copy's accuracy.
    """
    if not 1 <= bits <= 8:
        raise PocketError(f"bits must be from 1 to 8, not {bits}.")
    model = copy.deepcopy(model)
    for layer in model.modules():
        _settle_pruning(layer)
    for name, weight in model.named_parameters():
        if weight.dim() > 1 and "log_sigma2" not in name and weight.count_nonzero() > 2**bits:
            weight[weight != 0] = _clustered(weight[weight != 0], 2**bits)
    return model
