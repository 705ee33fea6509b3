"""Fit one factorized layer to a weight, under the metric that the data gives.

The error of a weight change D is trace(G D C D'): C is the covariance of the layer's inputs and G
the sensitivity of the model to its outputs.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from pocketrank.compression.moments import Moments, damped
from pocketrank.compression.sites import Dense
from pocketrank.decompose.product import product
from pocketrank.decompose.svd import left_basis
from pocketrank.nn import CPConv2d, FactorizedLayer, LowRankConv2d, LowRankEmbedding, LowRankLinear
from pocketrank.nn.conv import FactorizedConv2d, compose

# A charge on the energy of each term, so that none grow large and cancel: int8 and fp16 would
# turn their rounding errors into errors of the sum.
_TERM_RIDGE = 2e-3


def _along(matrix: Tensor, tensor: Tensor, axis: int) -> Tensor:
    return (tensor.movedim(axis, -1) @ matrix).movedim(-1, axis)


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

    def error(self, weight: Tensor) -> float:
        change = self.root.T @ weight.flatten(1) - self.weighed
        return float((product(change, self.moments.covariance.T) * change).sum())

    @cached_property
    def spectrum(self) -> tuple[Tensor, Tensor]:
        """The weighed output's principal directions, and the energy along each."""
        whitened = self.moments.whitened(self.weighed)
        basis = left_basis(whitened)
        return basis, (basis.T @ whitened).square().sum(1)

    @cached_property
    def axis_roots(self) -> list[Tensor]:
        """Roots of the three Kronecker factors nearest to C: channels, height and width."""
        shape = self.dense.weight.shape[1:]
        blocks = self.moments.covariance.reshape(*shape, *shape)
        traces = ("ahwbhw->ab", "cawcbw->ab", "chachb->ab")
        grams = [torch.einsum(trace, blocks) for trace in traces]
        return [torch.linalg.cholesky(damped(gram / gram.trace(), 1e-3)) for gram in grams]


def fit_low_rank(problem: Problem, rank: int) -> FactorizedLayer:
    """The exact optimum: project the output on its leading directions."""
    basis = problem.spectrum[0][:, :rank]
    reduce, expand = basis.T @ problem.weighed, problem.unweighed(basis)
    dense = problem.dense
    if isinstance(dense, nn.Embedding):
        sizes = {
            key: getattr(dense, key) for key in ("num_embeddings", "embedding_dim", "padding_idx")
        }
        return LowRankEmbedding.from_factors(
            dense, [reduce.T, expand], None, rank=len(reduce), **sizes
        )
    bias = problem.centre - expand @ (reduce @ problem.moments.mean)
    if isinstance(dense, nn.Conv2d):
        return LowRankConv2d.like(dense, len(reduce), [reduce, expand], bias)
    sizes = {"in_features": dense.in_features, "out_features": dense.out_features}
    return LowRankLinear.from_factors(dense, [reduce, expand], bias, rank=len(reduce), **sizes)


def fit_chain(
    problem: Problem, kind: type[FactorizedConv2d], rank: Any, sweeps: int, steps: int
) -> FactorizedConv2d:
    """Decompose the kernel in whitened coordinates, then descend on the exact error.

    The last stage is always solved for, so the descent moves only the stages before it.
    """
    dense, covariance = problem.dense, problem.moments.covariance
    assert isinstance(dense, nn.Conv2d)
    whitened = problem.weighed.reshape(dense.weight.shape)
    for axis, root in enumerate(problem.axis_roots, start=1):
        whitened = _along(root, whitened, axis)
    whitened = whitened / whitened.norm().clamp_min(1e-30)
    rank = kind._clipped(whitened.shape, rank)
    options = {"steps": sweeps} if kind is CPConv2d else {}
    layer = kind.like(dense, rank, kind._decompose(whitened, rank, **options), None)
    free = [weight.detach().clone() for weight in layer.factors()[:-1]]
    inverses = [torch.linalg.inv(root) for root in problem.axis_roots]
    moment = problem.moment
    energy = (moment * problem.weighed).sum().clamp_min(1e-30)

    def stages() -> list[Tensor]:
        weights = [_along(inverses[0], free[0], 1), *free[1:]]
        for at, stage in enumerate(kind.chain[:-1]):
            if stage.vertical:
                weights[at] = _along(inverses[1], weights[at], 2)
            if stage.horizontal:
                weights[at] = _along(inverses[2], weights[at], 3)
        return weights

    def features() -> Tensor:
        """The rows by which the last stage sees an input patch."""
        kernel = compose(kind.chain, stages())
        if kind.chain[-1].horizontal:
            shifts = torch.eye(dense.kernel_size[1], device=kernel.device)
            kernel = kernel[:, None] * shifts[:, None, None, :]
        return kernel.reshape(-1, prod(whitened.shape[1:]))

    def solve(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        spread = product(rows, covariance.T)
        gram = product(spread, rows.T)
        scales = (gram.diagonal() + 1e-6 * gram.diagonal().mean() + 1e-30).rsqrt()
        gram = gram * scales * scales[:, None]
        gram.diagonal().fill_(1 + _TERM_RIDGE)
        cross = product(moment, rows.T)
        solved = torch.cholesky_solve((cross * scales).T, torch.linalg.cholesky(gram)).T
        return solved * scales, cross, spread

    def error_and_gradient() -> Tensor:
        rows = features()
        last, cross, spread = solve(rows.detach())
        gram = last.T @ last
        gram.diagonal().mul_(1 + _TERM_RIDGE)
        gradient = (product(gram, spread) - product(last.T, moment)) * (2 / energy)
        for weight, part in zip(free, torch.autograd.grad(rows, free, gradient), strict=True):
            weight.grad = part.contiguous()
        return 1 - (last * cross).sum() / energy

    if steps:
        for weight in free:
            weight.requires_grad_()
        torch.optim.LBFGS(
            free, max_iter=steps, max_eval=steps, history_size=10, line_search_fn="strong_wolfe"
        ).step(error_and_gradient)
    with torch.no_grad():
        rows = features()
        last = problem.unweighed(solve(rows)[0])
        return kind.like(dense, rank, [*stages(), last], problem.bias(last @ rows))
