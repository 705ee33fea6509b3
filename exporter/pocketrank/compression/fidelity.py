"""How far a model's outputs are from the dense model's. No labels are involved."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Softer than the model's own, so that the runners-up count too.
_TEMPERATURE = 2.0
_SQUARE_SHARE = 0.1


def are_scores(output: Tensor) -> bool:
    """Outputs of shape (batch, n) are read as class scores; their plain error counts as well."""
    return output.ndim == 2 and output.shape[1] > 1


def _spread(output: Tensor) -> Tensor:
    return output.detach().var(correction=0).clamp_min(1e-12)


def divergence(outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """Relative squared error, plus the Kullback-Leibler divergence where there are scores."""
    total = targets[0].new_zeros(())
    for output, target in zip(outputs, targets, strict=True):
        total = total + _SQUARE_SHARE * (output - target).square().mean() / _spread(target) / 2
        if are_scores(target):
            wanted, found = ((scores / _TEMPERATURE).log_softmax(1) for scores in (target, output))
            total = total + (wanted.exp() * (wanted - found)).sum(1).mean()
    return total


def curvature_probe(output: Tensor, generator: torch.Generator) -> Tensor:
    """A random gradient whose covariance is the curvature of `divergence` per sample."""

    def noise() -> Tensor:
        return torch.randn(output.shape, generator=generator).to(output)

    per_sample = output.numel() / len(output) if output.ndim else 1
    probe = noise() * (_SQUARE_SHARE / _spread(output) / per_sample).sqrt()
    if are_scores(output):
        chances = (output.detach() / _TEMPERATURE).softmax(1)
        drawn = chances.sqrt() * noise()
        probe += (drawn - chances * drawn.sum(1, keepdim=True)) / _TEMPERATURE
    return probe
