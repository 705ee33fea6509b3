"""Reorders indices with transposes of rank 4 at most."""

from pocketrank.ir import Indices, Spec
from pocketrank.plan.cost import CostModel, estimate_us
from pocketrank.plan.ops import Op, Reshape, Transpose

MAX_RANK = 4


def _runs(current: Indices, wanted: Indices) -> list[Indices]:
    """`wanted`, cut into the longest pieces that are already contiguous in `current`."""
    runs: list[Indices] = []
    for index in wanted:
        if runs and current.index(index) == current.index(runs[-1][-1]) + 1:
            runs[-1] += (index,)
        else:
            runs.append((index,))
    return runs


def _transpose(spec: Spec, current: Indices, runs: list[Indices]) -> list[Op]:
    before = sorted(runs, key=lambda run: current.index(run[0]))
    permutation = tuple(map(before.index, runs))
    return [Reshape(spec.shape(*before)), Transpose(spec.shape(*runs), permutation)]


def _rotations(spec: Spec, current: Indices, wanted: Indices) -> list[Op]:
    """Bring each run forward by rotating the tail: a batch of matrix transposes, the fast kind."""
    ops: list[Op] = []
    while current != wanted:
        done = next(place for place, index in enumerate(wanted) if current[place] != index)
        start = current.index(wanted[done])
        rotated = current[:done] + current[start:] + current[done:start]
        ops += _transpose(spec, current, _runs(current, rotated))
        current = rotated
    return ops


def reorder(spec: Spec, current: Indices, wanted: Indices, costs: CostModel) -> list[Op]:
    if current == wanted:
        return []
    runs, rotations = _runs(current, wanted), _rotations(spec, current, wanted)
    if len(runs) > MAX_RANK or len(rotations) == 2:
        return rotations
    return min(_transpose(spec, current, runs), rotations, key=lambda ops: estimate_us(ops, costs))
