"""CP decomposition, regularised so that no large terms cancel each other."""

from collections.abc import Sequence
from math import prod
from typing import Literal

import torch
from torch import Tensor

from pocketbench.errors import PocketError
from pocketrank.decompose.checks import checked_ranks, checked_tensor
from pocketrank.decompose.product import product

Solver = Literal["als", "gradient"]

# The ridge starts high, which steers clear of degenerate fits, and ends in proportion to the error
# that is left, so that a tensor of low rank is still fitted exactly.
_FIRST_RIDGE = 0.05
_RIDGE_PER_ERROR = 0.01
_LEAST_RIDGE = 1e-7
# Stepping past each least-squares solution still descends, and needs far fewer sweeps.
_OVERSHOOT = 1.6


def _khatri_rao(factors: Sequence[Tensor]) -> Tensor:
    rows = factors[0]
    for factor in factors[1:]:
        rows = (rows[:, None] * factor).flatten(0, 1)
    return rows


def cp_to_tensor(factors: Sequence[Tensor]) -> Tensor:
    return (factors[0] @ _khatri_rao(factors[1:]).T).reshape([len(factor) for factor in factors])


def balanced(factors: Sequence[Tensor]) -> list[Tensor]:
    """The same tensor, with each term's scale shared evenly between its factors."""
    norms = torch.stack([factor.norm(dim=0) for factor in factors])
    shared = norms.pow(1 / len(factors)).prod(0)
    scales = torch.where(shared > 0, shared / norms, 1.0)
    return [factor * scale for factor, scale in zip(factors, scales, strict=True)]


def _moment(tensor: Tensor, factors: Sequence[Tensor], axis: int) -> Tensor:
    """The tensor contracted with every factor but one, the longest axis first to save memory."""
    *short, longest = sorted((a for a in range(tensor.ndim) if a != axis), key=tensor.size)
    ordered = tensor.permute(axis, *short, longest)
    partial = product(ordered.flatten(0, -2), factors[longest]).unflatten(0, ordered.shape[:-1])
    for other in reversed(short):
        partial = (partial * factors[other]).sum(-2)
    return partial


def _als(tensor: Tensor, factors: list[Tensor], steps: int) -> list[Tensor]:
    error = 1.0
    for step in range(steps):
        fading = _FIRST_RIDGE * (_LEAST_RIDGE / _FIRST_RIDGE) ** min(1, 1.5 * step / steps)
        ridge = max(fading, _RIDGE_PER_ERROR * error)
        precise = torch.float64 if ridge < 1e-4 else tensor.dtype
        for axis in range(tensor.ndim):
            others = [factor.to(precise) for factor in factors[:axis] + factors[axis + 1 :]]
            gram = torch.stack([factor.T @ factor for factor in others]).prod(0)
            moment = _moment(tensor, factors, axis).to(precise)
            damping = ridge * (gram.diagonal() + gram.diagonal().mean()) / 2 + 1e-30
            solved = torch.cholesky_solve(moment.T, torch.linalg.cholesky(gram + damping.diag())).T
            stride = _OVERSHOOT if 2 <= step < steps - 1 else 1.0
            factors[axis] = factors[axis].lerp(solved.to(tensor.dtype), stride)
        error = max(0.0, 1 + float(((solved @ gram - 2 * moment) * solved).sum()))
        factors = balanced(factors)
    return factors


def _descend(tensor: Tensor, factors: list[Tensor], steps: int) -> list[Tensor]:
    groups = [
        {"params": [factor.requires_grad_()], "lr": 0.2 * float(factor.detach().std(correction=0))}
        for factor in factors
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with torch.enable_grad():
        for _ in range(steps):
            optimizer.zero_grad()
            error = (cp_to_tensor(factors) - tensor).square().sum()
            term_energy = torch.stack([factor.square().sum(0) for factor in factors]).prod(0).sum()
            (error + _RIDGE_PER_ERROR * error.detach() * term_energy).backward()
            optimizer.step()
            schedule.step()
    return balanced([factor.detach() for factor in factors])


def cp(
    tensor: Tensor, rank: int, solver: Solver = "als", steps: int | None = None, seed: int = 0
) -> list[Tensor]:
    """One factor (size, rank) per axis. The start is random, so memory stays near the tensor's."""
    tensor = checked_tensor(tensor)
    (rank,) = checked_ranks(rank, 1)
    if solver not in ("als", "gradient"):
        raise PocketError(f"unknown CP solver {solver!r}; use 'als' or 'gradient'")
    if tensor.ndim < 2:
        raise PocketError(f"CP needs a tensor with 2 axes or more, got {tensor.ndim}")
    generator = torch.Generator().manual_seed(seed)
    factors = [torch.randn(size, rank, generator=generator).to(tensor) for size in tensor.shape]
    factors = [factor / factor.norm(dim=0) / rank ** (0.5 / tensor.ndim) for factor in factors]
    norm = float(tensor.double().norm())
    if norm == 0:
        return [torch.zeros_like(factors[0]), *factors[1:]]
    if rank >= prod(sorted(tensor.shape)[:-1]):
        return _exact(tensor, factors)
    if solver == "als":
        factors = _als(tensor / norm, factors, steps or 60)
    else:
        factors = _descend(tensor / norm, factors, steps or 600)
    return [factor * norm ** (1 / tensor.ndim) for factor in factors]


def _exact(tensor: Tensor, spare: Sequence[Tensor]) -> list[Tensor]:
    """With a term for each fibre along the longest axis there is nothing to fit."""
    longest = max(range(tensor.ndim), key=tensor.size)
    fibres = tensor.movedim(longest, 0)
    terms = fibres[0].numel()
    positions = torch.unravel_index(torch.arange(terms, device=tensor.device), fibres.shape[1:])
    factors = [
        torch.eye(size).to(tensor)[:, position]
        for size, position in zip(fibres.shape[1:], positions, strict=True)
    ]
    factors.insert(longest, fibres.flatten(1))
    unused = [factor[:, terms:] * (axis > 0) for axis, factor in enumerate(spare)]
    return balanced([torch.cat(pair, dim=1) for pair in zip(factors, unused, strict=True)])
