"""A conv as a chain of smaller ones: CP, Tucker, a tensor train, or split by axis."""

from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from pocketrank.compression.methods.base import Method
from pocketrank.compression.moments import damped
from pocketrank.compression.problem import Problem
from pocketrank.compression.sites import Dense
from pocketrank.decompose.product import product
from pocketrank.nn import CPConv2d, SplitConv2d, TTConv2d, TuckerConv2d
from pocketrank.nn.conv import FactorizedConv2d, compose, geometry

# A charge on the energy of each term, so that none grow large and cancel: int8 and fp16 would
# turn their rounding errors into errors of the sum.
_TERM_RIDGE = 2e-3


def _along(matrix: Tensor, tensor: Tensor, axis: int) -> Tensor:
    return (tensor.movedim(axis, -1) @ matrix).movedim(-1, axis)


def _axis_roots(problem: Problem) -> list[Tensor]:
    """Roots of the three Kronecker factors nearest to the covariance: channels, height, width."""
    shape = problem.dense.weight.shape[1:]
    blocks = problem.moments.covariance.reshape(*shape, *shape)
    grams = [torch.einsum(trace, blocks) for trace in ("ahwbhw->ab", "cawcbw->ab", "chachb->ab")]
    return [torch.linalg.cholesky(damped(gram / gram.trace(), 1e-3)) for gram in grams]


def _fit_chain(
    problem: Problem, kind: type[FactorizedConv2d], rank: Any, sweeps: int, steps: int
) -> FactorizedConv2d:
    """Decompose the kernel in whitened coordinates, then descend on the exact error.

    The last stage is always solved for, so the descent moves only the stages before it.
    """
    dense, covariance = problem.dense, problem.moments.covariance
    assert isinstance(dense, nn.Conv2d)
    whitened, roots = problem.weighed.reshape(dense.weight.shape), _axis_roots(problem)
    for axis, root in enumerate(roots, start=1):
        whitened = _along(root, whitened, axis)
    whitened = whitened / whitened.norm().clamp_min(1e-30)
    rank = kind._clipped(whitened.shape, rank)
    options = {"steps": sweeps} if kind is CPConv2d else {}
    layer = kind.like(dense, rank, kind._decompose(whitened, rank, **options), None)
    free = [weight.detach().clone() for weight in layer.factors()[:-1]]
    inverses = [torch.linalg.inv(root) for root in roots]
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


@dataclass
class Chain(Method):
    name: str
    kind: type[FactorizedConv2d]
    polish: float
    # Whether it has a stage for each of the kernel's two axes.
    splits_axes: bool = False

    def suits(self, dense: Dense) -> bool:
        sides = dense.kernel_size if isinstance(dense, nn.Conv2d) else (1, 1)
        return (min(sides) if self.splits_axes else max(sides)) > 1

    def blank(self, dense: Any, rank: int, **factory: Any) -> nn.Module:
        return self.kind(rank=rank, **geometry(dense), **factory)

    def fit(self, problem: Problem, rank: int, quick: bool) -> nn.Module:
        # Small layers converge for next to nothing.
        steps = int(min(200, max(30, 3e7 / problem.weight.numel())))
        effort = (8, 0) if quick else (max(20, steps // 2), steps)
        return _fit_chain(problem, self.kind, rank, *effort)


# The shares that a full fit leaves are as seen on ResNet layers.
METHODS = [
    Chain("cp", CPConv2d, 0.65),
    Chain("split", SplitConv2d, 0.85, splits_axes=True),
    Chain("tucker", TuckerConv2d, 0.9),
    Chain("tt", TTConv2d, 0.85, splits_axes=True),
]
