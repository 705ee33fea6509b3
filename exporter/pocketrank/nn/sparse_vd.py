"""Sparse variational dropout (Molchanov, Ashukha and Vetrov, 2017).

Each weight is normal with a learned mean and variance. Alpha, the variance over the squared mean,
is its dropout rate; a weight whose alpha grows large carries nothing, and is pruned.
"""

import copy
from collections.abc import Callable
from math import log
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from pocketbench.errors import PocketError
from pocketrank.nn.base import FactorizedLayer
from pocketrank.nn.variational import VariationalLayer

Module = TypeVar("Module", bound=nn.Module)

LOG_ALPHA_LIMIT = 8.0
PRUNE_ABOVE = 3.0
FIRST_LOG_VARIANCE = -10.0
# The paper's fit to the KL divergence from the log-uniform prior.
K1, K2, K3 = 0.63576, 1.87320, 1.48695
TINY = 1e-16


def log_alpha_of(weight: Tensor, log_variance: Tensor) -> Tensor:
    unclipped = log_variance - torch.log(weight.square() + TINY)
    return unclipped.clamp(-LOG_ALPHA_LIMIT, LOG_ALPHA_LIMIT)


def kl_of(log_alpha: Tensor) -> Tensor:
    return K1 - K1 * torch.sigmoid(K2 + K3 * log_alpha) + 0.5 * torch.log(1 + torch.exp(-log_alpha))


def _log_variance_like(weight: Tensor) -> nn.Parameter:
    return nn.Parameter(torch.full_like(weight, FIRST_LOG_VARIANCE))


class SparseVDLayer(VariationalLayer):
    """With a fixed `alpha` this is Gaussian dropout: nothing more is learned, or pruned."""

    weight: Tensor
    bias: Any

    def _add_noise(self, alpha: float | None) -> None:
        if alpha is not None and alpha <= 0:
            raise PocketError(f"alpha is a variance, and must be above 0, not {alpha}.")
        self.alpha = alpha
        self.log_sigma2 = _log_variance_like(self.weight) if alpha is None else None

    @property
    def log_alpha(self) -> Tensor:
        if self.log_sigma2 is None:
            return torch.full_like(self.weight, log(self.alpha or 1))
        return log_alpha_of(self.weight, self.log_sigma2)

    @property
    def mask(self) -> Tensor:
        """True for the weights that are kept."""
        return (self.log_alpha <= PRUNE_ABOVE) | (self.alpha is not None)

    def kl(self) -> Tensor:
        return kl_of(self.log_alpha).sum() if self.alpha is None else self.weight.new_zeros(())

    def _apply_weights(self, apply: Callable[..., Tensor], input: Tensor) -> Tensor:
        if not self.training:
            return apply(input, self.weight * self.mask, self.bias)
        # Local reparameterization: sample the outputs, which are normal too, not the weights.
        mean = apply(input, self.weight, self.bias)
        variance = apply(input.square(), self.log_alpha.exp() * self.weight.square(), None)
        # `randn_like` draws one number at a time for a channels-last tensor.
        noise = torch.randn(mean.numel(), device=mean.device).as_strided(mean.shape, mean.stride())
        return mean + (variance.clamp_min(0) + 1e-8).sqrt() * noise.to(mean.dtype)


class SparseVDLinear(nn.Linear, SparseVDLayer):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        alpha: float | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self._add_noise(alpha)

    def forward(self, input: Tensor) -> Tensor:
        return self._apply_weights(F.linear, input)


class SparseVDConv2d(nn.Conv2d, SparseVDLayer):
    """Takes the arguments of `nn.Conv2d`."""

    def __init__(self, *arguments: Any, alpha: float | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._add_noise(alpha)

    def forward(self, input: Tensor) -> Tensor:
        return self._apply_weights(self._conv_forward, input)


class SparseVDRecurrent(VariationalLayer):
    """Wraps an `nn.LSTM`, `nn.GRU` or `nn.RNN` (Lobacheva, Chirkova and Vetrov, 2017).

    Each call draws one sample of the weights, which all time steps share.
    """

    def __init__(self, layer: nn.RNNBase) -> None:
        super().__init__()
        self.layer = layer
        weights = {name: p for name, p in layer.named_parameters() if name.startswith("weight")}
        self.log_sigma2 = nn.ParameterDict({n: _log_variance_like(p) for n, p in weights.items()})

    def log_alphas(self) -> dict[str, Tensor]:
        variances = self.log_sigma2.items()
        return {name: log_alpha_of(self.layer.get_parameter(name), v) for name, v in variances}

    def kl(self) -> Tensor:
        return torch.stack([kl_of(value).sum() for value in self.log_alphas().values()]).sum()

    def _factor(self, log_alpha: Tensor) -> Tensor:
        if self.training:
            return 1 + (log_alpha / 2).exp() * torch.randn_like(log_alpha)
        return log_alpha <= PRUNE_ABOVE

    def forward(self, *arguments: Any, **options: Any) -> Any:
        weights = {
            name: self.layer.get_parameter(name) * self._factor(log_alpha)
            for name, log_alpha in self.log_alphas().items()
        }
        return functional_call(self.layer, weights, arguments, options)


def _converted(module: nn.Module, alpha: float | None) -> nn.Module:
    if type(module) in (nn.LSTM, nn.GRU, nn.RNN) and alpha is None:
        return SparseVDRecurrent(module).train(module.training)  # type: ignore[arg-type]
    if type(module) in (nn.Linear, nn.Conv2d):
        # Changing the class keeps the options, the hooks and any tied weights.
        module.__class__ = SparseVDLinear if type(module) is nn.Linear else SparseVDConv2d
        module._add_noise(alpha)  # type: ignore[operator]
    elif not isinstance(module, VariationalLayer | FactorizedLayer | nn.TransformerEncoderLayer):
        for name, child in module._modules.items():
            module._modules[name] = None if child is None else _converted(child, alpha)
    return module


def to_sparse_vd(model: Module, alpha: float | None = None) -> Module:
    """A copy whose linear, 2-D conv and recurrent layers are variational, with the same weights.

    Factorized layers and `nn.TransformerEncoderLayer` read their weights directly, and are skipped.
    """
    return _converted(copy.deepcopy(model), alpha)  # type: ignore[return-value]
