"""What a runtime is good at, and from that an estimate of each operation's time.

The constants are nanoseconds on one x86 core, fitted to some 4,000 single operations timed in
LiteRT and ONNX Runtime. The search needs only their ratios; timing settles the close calls.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

from pocketrank.plan.ops import Conv, Gather, Linear, Op, Reshape, Shape, Tiled, Transpose

MULTIPLY_ADD = 0.008
DEPTHWISE_TAP = 0.02
# Per element: to pass over it, to move it in a transpose, and extra once out of cache.
STREAM, SHUFFLE, SPILL = 0.055, 0.075, 0.03
CACHED_ELEMENTS, LAST_LEVEL_ELEMENTS = 2**17, 2**21
TRANSPOSE_TILE = 8
MINOR_SHARE = 0.08


@dataclass(frozen=True)
class CostModel:
    """A runtime as the planner sees it. Times are in nanoseconds."""

    # Convs run channels-last, where a kernel's height can reach an index without a transpose.
    channels_last: bool
    # Output channels are computed in blocks of this many.
    lanes: int
    # Ranks may be padded with zeros to one of these multiples.
    rank_multiples: tuple[int, ...]
    per_op: float
    # Per contiguous run, in a transpose that keeps the last axis.
    per_run: float
    # Per element, in a transpose that is not a swap of two neighbouring blocks of axes.
    per_scattered: float
    # Per element that a matmul reads, and per unused element of a transpose's tile.
    per_input: float = 0.0
    # Per element in and out of a channels-first 1x1 conv.
    per_packed: float = 0.0
    # The slowdown of a depthwise conv whose channels do not fill whole blocks.
    ragged_conv: float = 1.0
    # Every tensor's last axis is stored padded to this many elements.
    row_alignment: int = 1
    linear_penalty: float = 1.0
    # Large activations may be worked through in tiles of rows.
    tiles: bool = True


XNNPACK = CostModel(
    channels_last=True,
    lanes=16,
    rank_multiples=(4, 8, 16),
    per_op=100,
    per_run=1.5,
    per_scattered=0.02,
    per_input=0.05,
)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _spilled(elements: int) -> int:
    return max(0, elements - CACHED_ELEMENTS)


def _memory_ns(shape: Shape, costs: CostModel) -> float:
    elements = prod(shape[:-1]) * _round_up(shape[-1], costs.row_alignment)
    spill = _spilled(elements) + 2 * max(0, elements - LAST_LEVEL_ELEMENTS)
    return STREAM / 2 * (elements - prod(shape)) + SPILL * spill


def matmul_ns(rows: int, inner: int, columns: int, costs: CostModel) -> float:
    columns = _round_up(columns, costs.lanes)
    # Kernels work on two blocks at a time, and are slower on a single one.
    per_input = costs.per_input + 0.02 * (columns // costs.lanes % 2)
    weights = 0.015 * inner * columns + 0.012 * _spilled(inner * columns)
    return rows * (MULTIPLY_ADD * (inner + 1) * columns + per_input * inner) + weights


def _transpose_ns(op: Transpose, costs: CostModel) -> float:
    last = len(op.shape) - 1
    moved = [axis for place, axis in enumerate(op.permutation) if axis != place]
    is_scattered = len(moved) > 2 or (bool(moved) and abs(moved[0] - moved[1]) > 1)
    each = costs.per_scattered * is_scattered
    if op.permutation[last] == last:
        each += STREAM + costs.per_run / op.shape[last]
    else:
        written, read = op.shape[last], op.shape[op.permutation.index(last)]
        unused = [_round_up(side, TRANSPOSE_TILE) / side - 1 for side in (written, read)]
        each += SHUFFLE + costs.per_input * (unused[0] + unused[1] / 3) + 5 / (written * read)
    return each * prod(op.shape)


def _conv_ns(op: Conv, before: Shape, costs: CostModel) -> float:
    outputs, inputs, height, width = op.weight.shape
    positions, taps = prod(op.shape) // outputs, height * width
    ragged = outputs % costs.lanes != 0
    if op.groups > 1 and inputs == 1 and outputs == op.groups:
        time = DEPTHWISE_TAP * positions * _round_up(outputs, costs.lanes) * max(taps, 4)
        time *= costs.ragged_conv if ragged else 1
    elif costs.channels_last or taps > 1 or (op.shape[2] > 1 and not ragged):
        # Each tap costs a pointer per row, about as much as one or two more channels.
        inner = (inputs + (taps > 1) + (taps > 1 and inputs < 8)) * taps
        time = op.groups * matmul_ns(positions, inner, outputs // op.groups, costs)
        time *= 1.08 if taps > 1 else 1
    else:
        # The positions fill the lanes, and are packed anew for every image.
        padded = op.shape[0] * _round_up(positions // op.shape[0], costs.lanes)
        packing = costs.per_packed * padded * (inputs * op.groups + outputs)
        time = MULTIPLY_ADD * padded * op.weight.size + packing
    if op.channels_last and not costs.channels_last:
        time += SHUFFLE * (prod(before) + prod(op.shape)) + 2 * costs.per_op
    return time


def _op_ns(op: Op, before: Shape, costs: CostModel) -> float:
    match op:
        case Tiled():
            copies = STREAM * (prod(before) + prod(op.shape))
            return copies + op.shape[0] * (1000 * estimate_us(op.ops, costs) + costs.per_op)
        case Transpose():
            return _transpose_ns(op, costs)
        case Linear():
            return costs.linear_penalty * matmul_ns(op.shape[0], before[-1], op.shape[1], costs)
        case Conv():
            return _conv_ns(op, before, costs)
        case Gather():
            fetch = SHUFFLE * prod(op.slice_shape or op.shape) + 10 * costs.per_op
            if not op.contracts:
                return fetch + STREAM * prod(op.shape)
            each = matmul_ns(op.shape[-2], before[-1], op.shape[-1], costs)
            return fetch + prod(op.shape[:-2]) * (each + 20)
    return prod(op.shape) * (STREAM + costs.per_run / op.shape[-1])


def _op_us(op: Op, before: Shape, costs: CostModel) -> float:
    memory = _memory_ns(before, costs) + _memory_ns(op.shape, costs)
    return (costs.per_op + _op_ns(op, before, costs) + memory) / 1000


def _costs(ops: Sequence[Op], costs: CostModel) -> list[tuple[Op, float]]:
    steps = [(before, op) for before, op in pairwise(ops) if not isinstance(op, Reshape)]
    return [(op, _op_us(op, before.shape, costs)) for before, op in steps]


def estimate_us(ops: Sequence[Op], costs: CostModel) -> float:
    """The first operation must be a reshape, which gives the input's shape."""
    return sum(cost for _, cost in _costs(ops, costs))


def outline(ops: Sequence[Op], costs: CostModel) -> tuple[object, ...]:
    """The operations that matter. The estimate errs most between outlines, and least within."""
    priced = _costs(ops, costs)
    floor = MINOR_SHARE * sum(cost for _, cost in priced)
    major = [op for op, cost in priced if cost > floor]
    return tuple(
        outline(op.ops, costs) if isinstance(op, Tiled) else (type(op), prod(op.shape))
        for op in major
    )
