"""The task that assumes nothing: an output should keep its values. Other tasks extend it."""

import torch
from torch import Generator, Tensor
from torch.fx import Node

_SQUARE_SHARE = 0.1


def _spread(output: Tensor) -> Tensor:
    return output.detach().var(correction=0).clamp_min(1e-12)


class Task:
    """Outputs have their samples along the first axis. No labels are involved."""

    name = "plain"

    def suits(self, output: Node) -> bool:
        """Whether the traced graph shows that this output is for this task."""
        return False

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return _SQUARE_SHARE * (output - target).square().mean() / _spread(target) / 2

    def curvature_probe(self, output: Tensor, generator: Generator) -> Tensor:
        """A random gradient whose covariance is the curvature of `loss` per sample."""
        per_sample = output.numel() / len(output) if output.ndim else 1
        noise = torch.randn(output.shape, generator=generator).to(output)
        return noise * (_SQUARE_SHARE / _spread(output) / per_sample).sqrt()

    def answers(self, output: Tensor) -> Tensor | None:
        """Each sample's class, if the task has classes."""
        return None

    def drop(self, output: Tensor, target: Tensor) -> float | None:
        """The points of quality that are likely lost, if the task has such a measure."""
        return None


TASK = Task()
