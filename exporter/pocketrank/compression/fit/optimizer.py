"""A second-order optimizer for short fine-tuning, with a step size that needs no tuning per model.

Factors are badly scaled against each other, and Adam would need thousands of steps to cope. Here
each weight is rotated into the eigenbasis of its gradients, as in SOAP, and its step is scaled by
its effect on the loss, not by the size of its numbers.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MAX_ROTATED_SIDE = 1200
_MOMENTUM, _MEMORY = 0.8, 0.97
_BASIS_STEPS, _POWER_STEPS = 6, 4
_POWER, _DAMPING = 0.6, 0.03


class _Weight:
    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.shape = (len(parameter), parameter.numel() // len(parameter))
        self.grams = [
            parameter.new_zeros(side, side) if 1 < side <= _MAX_ROTATED_SIDE else None
            for side in self.shape
        ]
        self.bases: list[Tensor | None] = []
        self.mean = parameter.new_zeros(self.shape)
        self.power = parameter.new_zeros(self.shape)

    def gradient(self) -> Tensor:
        gradient, self.parameter.grad = self.parameter.grad, None
        return torch.zeros_like(self.mean) if gradient is None else gradient.reshape(self.shape)

    def observe(self) -> None:
        gradient = self.gradient()
        for gram, side in zip(self.grams, (gradient, gradient.T), strict=True):
            if gram is not None:
                gram += side @ side.T

    def settle(self, dtype: torch.dtype) -> None:
        self.bases = [
            None if gram is None else torch.linalg.eigh(_conditioned(gram))[1].to(dtype)
            for gram in self.grams
        ]
        self.grams = []

    def rotated(self, matrix: Tensor, back: bool) -> Tensor:
        left, right = self.bases
        if left is not None:
            matrix = (left if back else left.T) @ matrix.to(left.dtype)
        if right is not None:
            matrix = matrix.to(right.dtype) @ (right.T if back else right)
        return matrix.float()


def _conditioned(gram: Tensor) -> Tensor:
    """Unit scale and a floor: LAPACK fails to converge on tiny or mostly zero matrices."""
    gram = gram / gram.diagonal().mean().clamp_min(1e-30)
    gram.diagonal().add_(1e-4)
    return gram


class Optimizer:
    """Call `digest` after each backward pass; once `is_ready`, `move` takes a step."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.weights = [_Weight(parameter) for parameter in parameters]
        self.directions: list[Tensor] = []
        self.steps = -_BASIS_STEPS

    @property
    def is_ready(self) -> bool:
        return self.steps >= _POWER_STEPS

    def digest(self, half: bool) -> None:
        self.steps += 1
        for weight in self.weights if self.steps <= 0 else ():
            weight.observe()
            if self.steps == 0:
                weight.settle(torch.bfloat16 if half else torch.float32)
        if self.steps > 0:
            self.directions = [self._direction(weight) for weight in self.weights]

    def _direction(self, weight: _Weight) -> Tensor:
        gradient = weight.rotated(weight.gradient(), back=False)
        weight.mean.lerp_(gradient, 1 - _MOMENTUM)
        weight.power.lerp_(gradient.square_(), max(1 - _MEMORY, 1 / self.steps))
        scale = weight.power.mean().clamp_min(1e-30)
        power = (weight.power / scale).add_(_DAMPING)
        direction = power.pow(-_POWER).mul_(weight.mean).div_(scale.sqrt())
        effect = (power.mul_(direction).mul_(direction).sum() * scale).sqrt().clamp_min(1e-30)
        direction *= weight.parameter.numel() ** 0.25 / effect
        return weight.rotated(direction, back=True).reshape(weight.parameter.shape)

    def move(self, length: float) -> None:
        for weight, direction in zip(self.weights, self.directions, strict=True):
            weight.parameter.sub_(direction, alpha=length)
