"""XNNPACK's view of a plan, shared by the LiteRT and ExecuTorch probes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pocketrank.plan.ops import Conv, Op, Reshape, Shape
from pocketrank.tune.probes.weights import random_weight


def _to_nhwc(shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1])


def in_nhwc(input_shape: Shape, ops: Sequence[Op]) -> tuple[Shape, list[Op]]:
    """The converters keep a whole CNN channels-last, so a layer within it pays no transposes."""
    shapes = [input_shape]
    moved: list[Op] = []
    for op in ops:
        if isinstance(op, Conv) and not op.channels_last:
            if moved and not isinstance(moved[-1], Conv):
                moved.append(Reshape(_to_nhwc(shapes[-1])))
            elif not moved:
                input_shape = _to_nhwc(input_shape)
            moved.append(replace(op, shape=_to_nhwc(op.shape), channels_last=True))
        else:
            moved.append(op)
        shapes.append(op.shape)
    return input_shape, moved


def is_depthwise(op: Conv) -> bool:
    return op.groups > 1 and op.weight.shape[1] == 1


def random_filter(op: Conv) -> NDArray[np.float32]:
    order = (1, 2, 3, 0) if is_depthwise(op) else (0, 2, 3, 1)
    return np.ascontiguousarray(random_weight(op.weight.shape).transpose(order))
