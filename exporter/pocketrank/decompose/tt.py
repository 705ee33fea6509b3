"""Tensor trains of tensors and of matrices."""

from collections.abc import Sequence
from itertools import count
from math import ceil, prod, sqrt

import torch
import torch.nn.functional as F
from torch import Tensor

from pocketbench.errors import PocketError
from pocketrank.decompose.checks import Ranks, checked_ranks, checked_tensor
from pocketrank.decompose.svd import absolute_tolerance, left_basis


def tt_ranks(sizes: Sequence[int], ranks: Ranks) -> tuple[int, ...]:
    """All len(sizes) + 1 ranks, clipped to what a tensor of these sizes can have."""
    if isinstance(ranks, Sequence) and len(ranks) == len(sizes) + 1:
        if ranks[0] != 1 or ranks[-1] != 1:
            raise PocketError(f"the first and last TT rank must be 1, got {tuple(ranks)}")
        ranks = ranks[1:-1]
    clipped = [1, *checked_ranks(ranks, len(sizes) - 1), 1]
    for position, size in enumerate(sizes):
        clipped[position + 1] = min(clipped[position + 1], clipped[position] * size)
    for position, size in reversed(list(enumerate(sizes))):
        clipped[position] = min(clipped[position], clipped[position + 1] * size)
    return tuple(clipped)


def tt_svd(
    tensor: Tensor, ranks: Ranks | None = None, tolerance: float | None = None
) -> list[Tensor]:
    """Cores (r, size, r') of equal norm. `tolerance` bounds the relative Frobenius error."""
    rest = checked_tensor(tensor)
    sizes = tuple(rest.shape)
    max_error = absolute_tolerance(rest, ranks, tolerance)
    if max_error is not None:
        max_error /= sqrt(max(1, len(sizes) - 1))
    limits = tt_ranks(sizes, rest.numel() if ranks is None else ranks)
    cores, rank = [], 1
    for size, limit in zip(sizes[:-1], limits[1:], strict=False):
        rest = rest.reshape(rank * size, -1)
        basis = left_basis(rest, limit, max_error)
        cores.append(basis.reshape(rank, size, -1))
        rest, rank = basis.T @ rest, basis.shape[1]
    cores.append(rest.reshape(rank, sizes[-1], 1))
    norms = torch.stack([core.norm() for core in cores])
    if not norms.all():
        return cores
    shared = norms.log().mean().exp()
    return [core * (shared / norm) for core, norm in zip(cores, norms, strict=True)]


def choose_modes(size: int, order: int = 3) -> tuple[int, ...]:
    """`order` near-equal modes whose product is `size`, or just above it if `size` is awkward."""
    widest = 2 * ceil(size ** (1 / order))

    def splits(rest: int, parts: int, smallest: int) -> list[tuple[int, ...]]:
        if parts == 1:
            return [(rest,)] if smallest <= rest <= widest else []
        divisors = [mode for mode in range(smallest, widest + 1) if rest % mode == 0]
        return [
            (mode, *more) for mode in divisors for more in splits(rest // mode, parts - 1, mode)
        ]

    return min(next(filter(None, (splits(padded, order, 1) for padded in count(size)))), key=sum)


def paired_modes(
    shape: Sequence[int], row_modes: Sequence[int], column_modes: Sequence[int]
) -> list[tuple[int, int]]:
    """Each core's (row mode, column mode), once the modes are known to cover `shape`."""
    for modes, size in zip((row_modes, column_modes), shape, strict=True):
        if not modes or min(modes) < 1 or prod(modes) < size:
            raise PocketError(
                f"modes {tuple(modes)} must be positive and multiply to {size} or more"
            )
    if len(row_modes) != len(column_modes):
        raise PocketError(
            f"modes {tuple(row_modes)} and {tuple(column_modes)} must be equally many"
        )
    return list(zip(row_modes, column_modes, strict=True))


def tt_matrix(
    matrix: Tensor,
    row_modes: Sequence[int] | None = None,
    column_modes: Sequence[int] | None = None,
    ranks: Ranks | None = None,
    tolerance: float | None = None,
) -> list[Tensor]:
    """Cores (r, row mode, column mode, r'). The matrix is padded with zeros to fill the modes."""
    rows, columns = matrix.shape
    order = len(row_modes or column_modes or range(3))
    row_modes = row_modes or choose_modes(rows, order)
    column_modes = column_modes or choose_modes(columns, order)
    pairs = paired_modes(matrix.shape, row_modes, column_modes)
    padded = F.pad(matrix.detach(), (0, prod(column_modes) - columns, 0, prod(row_modes) - rows))
    interleaved = [axis + side for axis in range(order) for side in (0, order)]
    padded = padded.reshape(*row_modes, *column_modes).permute(interleaved)
    cores = tt_svd(padded.reshape([prod(pair) for pair in pairs]), ranks, tolerance)
    return [core.unflatten(1, pair) for core, pair in zip(cores, pairs, strict=True)]


def tt_to_matrix(cores: Sequence[Tensor]) -> Tensor:
    """The matrix, padding included, that cores (r, row mode, column mode, r') stand for."""
    matrix = cores[0].reshape(cores[0].shape[1:])
    for core in cores[1:]:
        rows, columns = matrix.shape[0] * core.shape[1], matrix.shape[1] * core.shape[2]
        matrix = torch.einsum("abr,rcds->acbds", matrix, core).reshape(rows, columns, -1)
    return matrix.reshape(matrix.shape[:2])


def tt_to_tensor(cores: Sequence[Tensor]) -> Tensor:
    column = tt_to_matrix([core.unsqueeze(2) for core in cores])
    return column.reshape([core.shape[1] for core in cores])
