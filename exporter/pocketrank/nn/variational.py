"""What the layers that learn their own sparsity share."""

import torch
from torch import Tensor, nn


class VariationalLayer(nn.Module):
    """Noisy in training and pruned in eval mode. `kl_weight` scales its pull towards sparsity."""

    kl_weight: float = 1.0

    def kl(self) -> Tensor:
        """The KL divergence of the posterior from the prior, summed over this layer."""
        raise NotImplementedError


def kl_divergence(model: nn.Module) -> Tensor:
    """Divide by the number of training samples, and add it to the mean loss."""
    layers = [layer for layer in model.modules() if isinstance(layer, VariationalLayer)]
    return sum((layer.kl_weight * layer.kl() for layer in layers), torch.zeros(()))


def kl_warmup(epoch: float, delay: float = 5, ramp: float = 10) -> float:
    """The KL term's weight: 0 for `delay` epochs, then rising to 1 over `ramp`."""
    if epoch < delay:
        return 0.0
    return min(1.0, (epoch - delay) / ramp) if ramp else 1.0
