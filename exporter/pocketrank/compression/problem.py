"""One layer to be fitted, under the metric that the data gives.

The error of a weight change D is trace(G D C D'): C is the covariance of the layer's inputs and G
the sensitivity of the model to its outputs.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from pocketrank.compression.moments import EvenMoments, Moments
from pocketrank.compression.sites import Dense
from pocketrank.decompose.product import product
from pocketrank.decompose.svd import left_basis


@dataclass
class Problem:
    """A layer should map the mean input to `centre`, and deviations from it by `weight`."""

    dense: Dense
    weight: Tensor
    centre: Tensor
    moments: Moments
    root: Tensor

    @cached_property
    def weighed(self) -> Tensor:
        return self.root.T @ self.weight

    @cached_property
    def moment(self) -> Tensor:
        return product(self.weighed, self.moments.covariance.T)

    def unweighed(self, matrix: Tensor) -> Tensor:
        return torch.as_tensor(torch.linalg.solve_triangular(self.root.T, matrix, upper=True))

    def bias(self, weight: Tensor) -> Tensor:
        return self.centre - weight.flatten(1) @ self.moments.mean

    def change(self, weight: Tensor) -> Tensor:
        """`weight` is laid out as the dense layer's own is."""
        matrix = weight.T if isinstance(self.dense, nn.Embedding) else weight.flatten(1)
        return self.root.T @ matrix - self.weighed

    def error(self, weight: Tensor) -> float:
        change = self.change(weight)
        if self.moments.is_wide or isinstance(self.moments, EvenMoments):
            return float(self.moments.whitened(change).square().sum())
        return float((product(change, self.moments.covariance.T) * change).sum())

    @cached_property
    def spectrum(self) -> tuple[Tensor, Tensor]:
        """The weighed output's principal directions, and the energy along each."""
        whitened = self.moments.whitened(self.weighed)
        basis = left_basis(whitened)
        return basis, (basis.T @ whitened).square().sum(1)

    @cached_property
    def tails(self) -> list[float]:
        """The least error that any weight of rank 0, 1, 2 and so on can have."""
        return [*self.spectrum[1].double().flip(0).cumsum(0).flip(0).tolist(), 0.0]
