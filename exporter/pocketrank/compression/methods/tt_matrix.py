"""Tensor trains for linear layers and embeddings.

Most trained matrices have no such structure, and low rank then gives more for the same weights. So
a train is tried only where the weight shows it.
"""

from typing import Any

import torch
from torch import Tensor, nn

from pocketrank.compression.methods.base import Method
from pocketrank.compression.problem import Problem
from pocketrank.compression.sites import Dense
from pocketrank.decompose.product import product
from pocketrank.decompose.tt import choose_modes, tt_matrix
from pocketrank.nn import FactorizedLayer, TTEmbedding, TTLinear

_TRIAL_RANK, _LEAST_SIDE, _STEPS = 8, 32, 40


def has_train_structure(dense: Dense) -> bool:
    """Whether a small train leaves under half the error that low rank does with as many weights."""
    weight = dense.weight.detach()
    energy = weight.norm() ** 2
    if min(weight.shape) < _LEAST_SIDE or not energy:
        return False
    cores = tt_matrix(weight, ranks=_TRIAL_RANK)
    # Truncation is a projection, so what the train holds and what it leaves add up to the whole.
    gram = weight.new_ones(1, 1)
    for core in cores:
        gram = torch.einsum("ab,aijc,bijd->cd", gram, core, core)
    left = energy - gram[0, 0]
    if left > energy / 2:
        return False
    rank = max(1, sum(core.numel() for core in cores) // sum(weight.shape))
    return bool(left < (energy - torch.svd_lowrank(weight, rank)[1].square().sum()) / 2)


def _descend(problem: Problem, layer: TTLinear) -> None:
    cores, first = layer.factors(), problem.error(layer.dense_weight()) + 1e-30

    def error_and_gradient() -> Tensor:
        change = problem.change(layer.dense_weight())
        error = (product(change.detach(), problem.moments.covariance.T) * change).sum() / first
        for core, part in zip(cores, torch.autograd.grad(2 * error, cores), strict=True):
            core.grad = part.contiguous()
        return error.detach()

    torch.optim.LBFGS(cores, max_iter=_STEPS, line_search_fn="strong_wolfe").step(
        error_and_gradient
    )
    layer.zero_grad()


class TTMatrix(Method):
    name, ranks, least_share = "tt-matrix", (1, 2, 4, 8, 12, 16, 24, 32), 0.0

    def suits(self, dense: Dense) -> bool:
        return not isinstance(dense, nn.Conv2d) and has_train_structure(dense)

    def blank(self, dense: Dense, rank: int, **factory: Any) -> FactorizedLayer:
        rows, columns = dense.weight.shape
        if isinstance(dense, nn.Embedding):
            return TTEmbedding(
                choose_modes(rows), choose_modes(columns), rank, rows, columns, **factory
            )
        return TTLinear(
            choose_modes(columns), choose_modes(rows), rank, True, columns, rows, **factory
        )

    @torch.no_grad()
    def fit(self, problem: Problem, rank: int, quick: bool) -> FactorizedLayer:
        """TT-SVD of the weight, then descent on the error that the data sees."""
        if isinstance(problem.dense, nn.Embedding):
            return TTEmbedding.from_dense(problem.dense, rank)
        target = nn.Linear(problem.weight.shape[1], len(problem.weight), device="meta")
        target.load_state_dict({"weight": problem.weight, "bias": problem.centre}, assign=True)
        layer = TTLinear.from_dense(target.eval(), rank)
        if not (quick or problem.moments.is_wide):
            _descend(problem, layer)
        layer.get_parameter("bias").copy_(problem.bias(layer.dense_weight()))
        return layer


METHODS = [TTMatrix()]
