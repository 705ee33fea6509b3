"""Truncated singular value decomposition."""

import torch
from torch import Tensor

from pocketbench.errors import PocketError
from pocketrank.decompose.checks import checked_ranks, checked_tensor


def leading_directions(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Energies and directions (columns) of a Gram matrix, strongest first."""
    energies, directions = torch.linalg.eigh(gram)
    return energies.flip(0).clamp_min(0), directions.flip(1)


def left_basis(matrix: Tensor, rank: int | None = None, max_error: float | None = None) -> Tensor:
    """The leading left singular vectors: at most `rank`, and no more than `max_error` needs.

    A wide matrix goes through its Gram matrix in float64, which is several times faster than an
    SVD and needs no copy of the long side.
    """
    rows, columns = matrix.shape
    if rows <= columns and matrix.dtype != torch.float64:
        gram = matrix.new_zeros(rows, rows, dtype=torch.float64)
        for block in matrix.split(max(1, 2**22 // rows), dim=1):
            gram.addmm_(block.double(), block.double().T)
        energies, basis = leading_directions(gram)
    else:
        basis, values, _ = torch.linalg.svd(matrix, full_matrices=False)
        energies = values.double().square()
    keep = len(energies) if rank is None else min(rank, len(energies))
    if max_error is not None:
        tails = energies.flip(0).cumsum(0)
        keep = min(keep, max(1, int((tails > max_error**2).sum())))
    return basis[:, :keep].to(matrix.dtype)


def absolute_tolerance(tensor: Tensor, rank: object, tolerance: float | None) -> float | None:
    if rank is None and tolerance is None:
        raise PocketError("give a rank, a tolerance or both")
    if tolerance is not None and not 0 <= tolerance < 1:
        raise PocketError(f"a tolerance is a relative error from 0 up to 1, got {tolerance}")
    return None if tolerance is None else tolerance * float(tensor.norm())


def truncated_svd(
    matrix: Tensor, rank: int | None = None, tolerance: float | None = None
) -> tuple[Tensor, Tensor]:
    """`left @ right` nearest to `matrix`, with each singular value shared evenly between them.

    `tolerance` bounds the relative Frobenius error. The rank is clipped to the shorter side.
    """
    matrix = checked_tensor(matrix)
    if matrix.shape[0] > matrix.shape[1]:
        left, right = truncated_svd(matrix.T, rank, tolerance)
        return right.T, left.T
    max_error = absolute_tolerance(matrix, rank, tolerance)
    basis = left_basis(matrix, None if rank is None else checked_ranks(rank, 1)[0], max_error)
    right = basis.T @ matrix
    # A term with no weight keeps its direction, so that training can still reach it.
    scales = right.norm(dim=1).sqrt()
    scales = torch.where(scales > 0, scales, 1.0)
    return basis * scales, right / scales[:, None]
