"""XNNPACK's view of a plan, shared by the LiteRT and ExecuTorch probes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pocketrank.plan.ops import Conv, Op, Shape, Transpose
from pocketrank.tune.probes.weights import random_weight


def _to_nhwc(shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1])


def in_nhwc(input_shape: Shape, ops: Sequence[Op]) -> Iterator[Op]:
    """Surround channels-first convs with the transposes that the converters would add."""
    shape = input_shape
    for op in ops:
        if isinstance(op, Conv) and not op.channels_last:
            yield Transpose(_to_nhwc(shape), (0, 2, 3, 1))
            yield replace(op, shape=_to_nhwc(op.shape), channels_last=True)
            yield Transpose(op.shape, (0, 3, 1, 2))
        else:
            yield op
        shape = op.shape


def is_depthwise(op: Conv) -> bool:
    return op.groups > 1 and op.weight.shape[1] == 1


def random_filter(op: Conv) -> NDArray[np.float32]:
    order = (1, 2, 3, 0) if is_depthwise(op) else (0, 2, 3, 1)
    return np.ascontiguousarray(random_weight(op.weight.shape).transpose(order))
