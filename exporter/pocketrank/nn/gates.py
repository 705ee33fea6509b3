"""Structured Bayesian pruning (Neklyudov, Molchanov, Ashukha and Vetrov, 2017)."""

import copy
from math import e, log, pi, sqrt
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.special import log_ndtr, ndtr, ndtri

from pocketbench.errors import PocketError
from pocketrank.nn.base import FactorizedLayer
from pocketrank.nn.conv import FactorizedConv2d
from pocketrank.nn.variational import VariationalLayer

Module = TypeVar("Module", bound=nn.Module)

# The logarithm of the noise is normal, cut to this interval. The prior is uniform on it.
LOW, HIGH = -20.0, 0.0
LOG_SIGMA_RANGE = (-10.0, 5.0)
FIRST_LOG_SIGMA = -5.0


def _density(z: Tensor) -> Tensor:
    return torch.exp(-z.square() / 2) / sqrt(2 * pi)


class SBPGate(VariationalLayer):
    """Multiplies each feature along `dim` by learned noise.

    In eval mode it multiplies by the noise's mean, or by 0 where the signal-to-noise ratio is
    below 1. Each sample gets its own noise, unless `shared`.
    """

    def __init__(
        self,
        num_features: int,
        dim: int = 1,
        kl_weight: float = 1.0,
        shared: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_features, self.dim = num_features, dim
        self.kl_weight, self.shared = kl_weight, shared
        self.mu = nn.Parameter(torch.zeros(num_features, device=device, dtype=dtype))
        self.log_sigma = nn.Parameter(torch.full_like(self.mu, FIRST_LOG_SIGMA))

    def _posterior(self, dtype: torch.dtype = torch.float32) -> tuple[Tensor, ...]:
        """Mean and deviation before the cut, and the cut's two ends in deviations."""
        mu = self.mu.to(dtype)
        # The gradient passes the clamp, or one step over 0, where mu starts, would freeze it.
        mu = mu + (mu.clamp(LOW, HIGH) - mu).detach()
        sigma = self.log_sigma.to(dtype).clamp(*LOG_SIGMA_RANGE).exp()
        return mu, sigma, (LOW - mu) / sigma, (HIGH - mu) / sigma

    def kl(self) -> Tensor:
        _, sigma, low, high = self._posterior()
        mass = ndtr(high) - ndtr(low)
        entropy = torch.log(sqrt(2 * pi * e) * sigma * mass)
        entropy = entropy + (low * _density(low) - high * _density(high)) / (2 * mass)
        return (log(HIGH - LOW) - entropy).sum()

    def _log_moment(self, power: int) -> Tensor:
        # A huge exponential meets a tiny probability here, so both stay logarithms, in fp64.
        mu, sigma, low, high = self._posterior(torch.float64)
        upper, lower = log_ndtr(high - power * sigma), log_ndtr(low - power * sigma)
        log_mass = upper + torch.log1p(-torch.exp(lower - upper))
        return power * mu + (power * sigma) ** 2 / 2 + log_mass - torch.log(ndtr(high) - ndtr(low))

    @property
    def mean(self) -> Tensor:
        return self._log_moment(1).exp().to(self.mu.dtype)

    @property
    def snr(self) -> Tensor:
        relative_variance = torch.expm1(self._log_moment(2) - 2 * self._log_moment(1))
        return relative_variance.clamp_min(1e-24).rsqrt().to(self.mu.dtype)

    @property
    def mask(self) -> Tensor:
        """True for the features that are kept."""
        return self.snr >= 1

    def _noise(self, samples: int) -> Tensor:
        mu, sigma, low, high = self._posterior()
        uniform = torch.rand(samples, self.num_features, device=mu.device)
        quantile = (ndtr(low) + uniform * (ndtr(high) - ndtr(low))).clamp(1e-6, 1 - 1e-6)
        noise: Tensor = (mu + sigma * ndtri(quantile)).clamp(LOW, HIGH).exp()
        return noise

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[self.dim] != self.num_features:
            raise ValueError(f"expected {self.num_features} features, got {tuple(input.shape)}")
        shape = [1] * input.dim()
        if self.training and not self.shared and self.dim % input.dim():
            shape[0] = len(input)
        factor = self._noise(shape[0]) if self.training else self.mean * self.mask
        shape[self.dim] = self.num_features
        return input * factor.reshape(shape).to(input.dtype)

    def extra_repr(self) -> str:
        return f"{self.num_features}, dim={self.dim}"


def _rank_axes(layer: FactorizedLayer) -> list[tuple[Tensor, int]]:
    """For each rank, the factor that makes it and the axis along which it does."""
    factors = layer.factors()
    if isinstance(layer, FactorizedConv2d):
        return [
            (f, 0)
            for f, stage in zip(factors[:-1], layer.chain, strict=False)
            if not stage.depthwise
        ]
    is_first_a_linear_map = hasattr(layer, "reduce")
    return [(factor, 0 if is_first_a_linear_map else -1) for factor in factors[:-1]]


def gate_ranks(model: Module, kl_weight: float = 1.0) -> Module:
    """A copy with a gate on every rank of its factorized layers, so that training picks the ranks.

    The gates act on the factors, so one sample of their noise serves a whole batch.
    """
    model = copy.deepcopy(model)
    layers = [layer for layer in model.modules() if isinstance(layer, FactorizedLayer)]
    if not layers:
        raise PocketError("The model has no layer from pocketrank.nn, and so no ranks to gate.")
    axes = {id(factor): axis for layer in layers for factor, axis in _rank_axes(layer)}
    for owner in list(model.modules()):
        for name, factor in list(owner.named_parameters(recurse=False)):
            if (axis := axes.get(id(factor))) is not None:
                gate = SBPGate(
                    factor.shape[axis], axis, kl_weight, True, factor.device, factor.dtype
                )
                parametrize.register_parametrization(owner, name, gate.train(owner.training))
    return model
