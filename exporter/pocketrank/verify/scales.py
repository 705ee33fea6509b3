"""Splits an output into parts of like scale, so that large values hide no error in small ones."""

from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor
from torch.fx import Node

from pocketbench.accuracy import DISCRETE, NOT_JUDGED
from pocketrank.graph.ops import PERMUTES, RESHAPES, op_name

# Noise that moves a part by this share of its size makes it unstable.
_UNSTABLE = 1e-4
# A part holds the values down to this share of its typical one.
_PART_SPAN = 1 / 16
# Runtimes approximate the tails of sigmoid, tanh and erf to a fixed number of decimals, so no part
# is judged on less than this share of 1, or of the whole output if that is smaller.
_LEAST_SCALE = 0.01
# On ordinary inputs, a model's own instability excuses at most this many times the tolerance.
_MOST_EXCUSED = 100
# Where noise tips values over a threshold, a few runs show only roughly how far they can jump.
_JUMP_MARGIN = 10
_KEEPS_KIND = {*RESHAPES, *PERMUTES, "clamp", "slice", "select"}


def is_discrete(node: Node) -> bool:
    """True for class numbers and flags, also as floats. Pixels rounded to bytes are amounts."""
    while op_name(node) in _KEEPS_KIND:
        node = node.all_input_nodes[0]
    value = node.meta["val"]
    return isinstance(value, Tensor) and not value.is_floating_point()


def typical(values: Tensor) -> float:
    """The root mean square of the finite values."""
    finite = values[values.isfinite()].double()
    return float(finite.square().mean().sqrt()) if len(finite) else 0.0


def _magnitudes(sizes: Tensor, moves: Tensor) -> Tensor:
    """A logit near zero is a sum of large terms, and shows it by moving as far as the others do."""
    shares = (moves / sizes)[(moves > 0) & (sizes > 0)]
    usual = min(float(shares.median()), _UNSTABLE) if len(shares) else inf
    return torch.maximum(sizes, moves / usual)


def _parts(magnitudes: Tensor) -> list[Tensor]:
    """Masks over the values, from the largest part to the smallest."""
    parts, rest = [], magnitudes > 0
    while rest.any():
        level = typical(magnitudes[rest])
        smaller = rest & (magnitudes < _PART_SPAN * level)
        count = int(smaller.sum())
        is_chance = count < max(2, 0.005 * int(rest.sum()))
        if is_chance and typical(magnitudes[smaller]) > level / (100 if count < 2 else 1000):
            smaller[:] = False
        parts.append(rest & ~smaller)
        rest = smaller
    zeros = magnitudes == 0
    if not parts:
        return [zeros]
    max(parts, key=lambda part: int(part.sum())).logical_or_(zeros)
    return parts


def discrete_scales(expected: Tensor, jittered: Sequence[Tensor]) -> Tensor:
    is_stable = torch.stack([run == expected for run in jittered]).all(0)
    return torch.where(is_stable, DISCRETE, NOT_JUDGED)


def real_scales(
    expected: Tensor, jittered: Sequence[Tensor], usual: float, is_edge: bool
) -> Tensor:
    """`usual` is the output's typical size on ordinary inputs."""
    values = expected.double()
    moves = torch.stack([(run - values).abs() for run in jittered]).amax(0)
    judged = values.isfinite() & (moves.isfinite() | (not is_edge))
    sizes, moves = values[judged].abs(), moves[judged].nan_to_num(0, 0, 0)
    magnitudes, found = _magnitudes(sizes, moves), torch.zeros_like(sizes)
    least = _LEAST_SCALE * min(1.0, max(usual, typical(sizes)) or 1.0)
    for part in _parts(magnitudes):
        own = max(typical(sizes[part]), least)
        excused = max(typical(magnitudes[part]) / 2, typical(moves[part]) / _UNSTABLE)
        if not is_edge:
            # Terms that cancel exactly leave only noise, whose size is no measure.
            excused = min(excused, max(_MOST_EXCUSED * max(own, usual), _LEAST_SCALE))
        elif excused > _MOST_EXCUSED * own:
            excused *= _JUMP_MARGIN
        found[part] = max(own, excused)
    scales = torch.full_like(values, NOT_JUDGED)
    scales[judged] = found
    # On ordinary inputs an infinity is meant, as in a masked logit. Elsewhere it is an overflow.
    scales[values.isinf() & (not is_edge)] = least
    return scales.clamp(max=torch.finfo(torch.float32).max).float()
