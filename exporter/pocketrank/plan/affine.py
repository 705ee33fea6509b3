"""Applies a layer's final scale and bias: inside its last weight where they fit, else apart."""

from dataclasses import replace
from itertools import groupby

from pocketrank.ir import Indices, Spec
from pocketrank.plan.ops import Conv, Linear, Op, Reshape, Scale, Shift, Weight
from pocketrank.plan.transposes import MAX_RANK


def _broadcast(spec: Spec, kind: type[Scale | Shift], tensor: int, layout: Indices) -> list[Op]:
    held = spec.tensors[tensor]
    axes = [tuple(run) for _, run in groupby(layout, lambda index: index in held)] or [()]
    if len(axes) > MAX_RANK:
        axes[MAX_RANK - 1 :] = [sum(axes[MAX_RANK - 1 :], ())]
    if len(axes) == 1:
        axes.insert(0, ())
    varying = [axis if set(axis) & set(held) else () for axis in axes]
    shape = spec.shape(*axes)
    return [Reshape(shape), kind(shape, Weight((tensor,), sum(varying, ()), spec.shape(*varying)))]


def with_affine(
    spec: Spec, ops: list[Op], channels: Indices, reordering: list[Op], layout: Indices
) -> list[Op]:
    """`ops` end in the last factor, which makes `channels`; `reordering` then gives `layout`."""
    *body, last = ops
    scale, bias = len(spec.factors), len(spec.factors) + 1
    after: list[Op] = []
    if spec.scale is not None:
        if isinstance(last, Linear | Conv) and set(spec.scale) <= set(channels):
            last = replace(last, weight=replace(last.weight, factors=(*last.weight.factors, scale)))
        else:
            after += _broadcast(spec, Scale, scale, layout)
    if spec.bias is not None:
        if isinstance(last, Linear | Conv) and set(spec.bias) <= set(channels) and not after:
            last = replace(last, bias=Weight((bias,), channels, spec.shape(channels)))
        else:
            after += _broadcast(spec, Shift, bias, layout)
    return [*body, last, *reordering, *after]
