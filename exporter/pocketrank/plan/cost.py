"""What a runtime is good at, and from that an estimate of each operation's time."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from pocketrank.plan.ops import Conv, Gather, Linear, Op, Reshape, Shape, Transpose

# Nanoseconds on one fast core. The search needs only their ratios; timing settles close calls.
MULTIPLY_ADD = 0.008
STREAM = 0.04
SHUFFLE = 0.11
CACHED_ELEMENTS = 2**17
DEPTHWISE_TAP = 0.02


@dataclass(frozen=True)
class Target:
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
    # The slowdown of a conv whose channels do not fill whole blocks.
    ragged_conv: float = 1.0
    # Every tensor's last axis is stored padded to this many elements.
    row_alignment: int = 1
    linear_penalty: float = 1.0


XNNPACK = Target(
    channels_last=True, lanes=16, rank_multiples=(4, 8, 16), per_op=80, per_run=2, per_scattered=0.2
)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _memory(shape: Shape, target: Target) -> float:
    """Writing a tensor and reading it back is nearly free in cache, and dearer as it spills."""
    elements = prod(shape[:-1]) * _round_up(shape[-1], target.row_alignment)
    padding = elements - prod(shape)
    return STREAM * (padding + max(0, elements - CACHED_ELEMENTS))


def matmul_ns(rows: int, inner: int, columns: int, target: Target) -> float:
    columns = _round_up(columns, target.lanes)
    arithmetic = MULTIPLY_ADD * rows * (inner + 4) * (columns + target.lanes / 4)
    weights = inner * columns
    return arithmetic + weights * STREAM * (1 if weights > CACHED_ELEMENTS else 0.4)


def _transpose_ns(op: Transpose, target: Target) -> float:
    elements, last = prod(op.shape), len(op.shape) - 1
    moved = [axis for place, axis in enumerate(op.permutation) if axis != place]
    if len(moved) > 2 or (moved and abs(moved[0] - moved[1]) > 1):
        floor = target.per_scattered * elements
    else:
        floor = 0.0
    if op.permutation[last] == last:
        return floor + elements * (target.per_run / op.shape[last] + SHUFFLE / 2)
    tile = op.shape[last], op.shape[op.permutation.index(last)]
    return floor + elements * (SHUFFLE * max(1, 4 / min(tile)) + 8 / prod(tile))


def _conv_ns(op: Conv, before: Shape, target: Target) -> float:
    outputs, inputs, height, width = op.weight.shape
    positions, taps = prod(op.shape) // outputs, height * width
    ragged = target.ragged_conv if outputs % target.lanes else 1.0
    if op.groups > 1 and inputs == 1 and outputs == op.groups:
        time = DEPTHWISE_TAP * positions * _round_up(outputs, target.lanes) * max(taps, 4) * ragged
    elif target.channels_last or taps > 1:
        # Each tap costs a pointer per row, about as much as two more channels.
        inner = (inputs + 2 * (taps > 1)) * taps
        time = op.groups * matmul_ns(positions, inner, outputs // op.groups, target)
    else:
        # Here the positions fill the lanes, and are packed anew for every image.
        images = op.shape[0] * op.groups
        per_image = matmul_ns(outputs // op.groups, inputs, positions // op.shape[0], target)
        time = images * (per_image + target.per_op / 4)
    if op.channels_last and not target.channels_last:
        time += SHUFFLE * (prod(before) + prod(op.shape)) + 2 * target.per_op
    return time


def _op_ns(op: Op, before: Shape, target: Target) -> float:
    match op:
        case Transpose():
            return _transpose_ns(op, target)
        case Linear():
            return target.linear_penalty * matmul_ns(op.shape[0], before[-1], op.shape[1], target)
        case Conv():
            return _conv_ns(op, before, target)
        case Gather():
            fetch = SHUFFLE * prod(op.slice_shape or op.shape) + 10 * target.per_op
            if not op.contracts:
                return fetch + STREAM * prod(op.shape)
            each = matmul_ns(op.shape[-2], before[-1], op.shape[-1], target)
            return fetch + prod(op.shape[:-2]) * (each + 20)
    return prod(op.shape) * (1.5 * STREAM + 2 / op.shape[-1])


def estimate_us(ops: Sequence[Op], target: Target) -> float:
    """The first operation must be a reshape, which gives the input's shape."""
    total, before = 0.0, ops[0].shape if ops else ()
    for op in ops:
        if not isinstance(op, Reshape):
            total += target.per_op + _op_ns(op, before, target) + _memory(op.shape, target)
        before = op.shape
    return total / 1000
