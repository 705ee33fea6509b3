"""Computes a plan's constants from a layer's factors."""

from collections.abc import Sequence
from math import log2, prod

import opt_einsum
import torch
from torch import Tensor
from torch.nn import functional

from pocketrank.ir import Spec
from pocketrank.plan.ops import Conv, Gather, Linear, Scale, Shift, Weight, Weighted, untiled
from pocketrank.plan.plan import Plan

BALANCING_SWEEPS = 3


def _balance_ranks(spec: Spec, factors: list[Tensor]) -> None:
    """Give each rank channel the same norm in every factor that it joins.

    The product is unchanged, but no factor has channels that over- or underflow in fp16, or that
    share an int8 scale with far larger ones.
    """
    for bond in spec.bonds * BALANCING_SWEEPS:
        places = [(n, held.index(bond)) for n, held in enumerate(spec.factors) if bond in held]
        norms = [
            factors[n].movedim(axis, 0).reshape(spec.sizes[bond], -1).norm(dim=1)
            for n, axis in places
        ]
        shared = torch.stack(norms).log().mean(dim=0).exp()
        for (n, axis), norm in zip(places, norms, strict=True):
            gain = torch.where(shared > 0, shared / norm, 0.0)
            factors[n] = (factors[n].movedim(axis, -1) * gain).movedim(-1, axis)


def _prepared(spec: Spec, padded: Spec, tensors: Sequence[Tensor | None]) -> list[Tensor]:
    """One axis per index, balanced, with the ranks padded by zeros."""
    shaped = [
        torch.ones(()) if tensor is None else tensor.reshape([spec.sizes[i] for i in held])
        for tensor, held in zip(tensors, spec.tensors, strict=True)
    ]
    if spec.bonds:
        shaped = [tensor.double() for tensor in shaped]
        _balance_ranks(spec, shaped)
    return [
        functional.pad(
            tensor.float(), [n for i in held[::-1] for n in (0, padded.sizes[i] - spec.sizes[i])]
        )
        for tensor, held in zip(shaped, spec.tensors, strict=True)
    ]


def _contracted(spec: Spec, tensors: list[Tensor], weight: Weight) -> Tensor:
    operands = [(tensors[number], list(spec.tensors[number])) for number in weight.factors]
    output: list[int] = []
    for index in weight.indices:
        if index in output:
            output.append(len(spec.sizes) + index)
            operands.append((torch.eye(spec.sizes[index]), [index, output[-1]]))
        else:
            output.append(index)
            if not any(index in held for _, held in operands):
                operands.append((torch.ones(spec.sizes[index]), [index]))
    result: Tensor = opt_einsum.contract(*(part for pair in operands for part in pair), output)
    return result.reshape(weight.shape).contiguous()


def _gain(op: Weighted, tensor: Tensor) -> float:
    """How much the operation grows a signal of independent values."""
    match op:
        case Linear() | Conv():
            fan_in = prod(tensor.shape[1:])
        case Gather(contracts=True):
            fan_in = op.slice_shape[-2]
        case _:
            fan_in = 1
    return float(tensor.norm()) * (fan_in / tensor.numel()) ** 0.5


def plan_constants(
    spec: Spec, tensors: Sequence[Tensor | None], plan: Plan
) -> dict[Weight, Tensor]:
    """The stages share the layer's gain evenly, so no activation between them strays in fp16."""
    prepared = _prepared(spec, plan.spec, tensors)
    ops = [op for op in untiled(plan.ops) if isinstance(op, Weighted)]
    recipes = [op.weight for op in ops] + [
        op.bias for op in ops if not isinstance(op, Scale | Shift | Gather) and op.bias
    ]
    constants = {recipe: _contracted(plan.spec, prepared, recipe) for recipe in recipes}
    stages = [op for op in ops if op.weight in plan.stages]
    gains = [_gain(op, constants[op.weight]) for op in stages] if len(stages) > 1 else [0.0]
    if all(gains):
        even = sum(map(log2, gains)) / len(gains)
        shifts = [round(even - log2(gain)) for gain in gains[:-1]]
        for op, shift in zip(stages, [*shifts, -sum(shifts)], strict=True):
            constants[op.weight] = constants[op.weight] * 2.0**shift
    return constants
