"""Chooses the ops of an fp16 program that stay in fp32.

The fp32 program is evaluated on the probes. An op stays if its values overflow or vanish in fp16,
or if rounding its operands moves its result too far. In the second case the ops that make those
operands stay too, back to the nearest layer with weights.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from coremltools.converters.mil.mil import types
from torch import Tensor

from pocketrank.backends.base import NotEvaluated
from pocketrank.backends.coreml.block import Block, Values
from pocketrank.backends.coreml.ops import kernel_of

# Half of fp16's largest number, which leaves room for the rounding of earlier ops.
LARGEST = 2.0**15
SMALLEST = torch.finfo(torch.float16).smallest_normal
SMALLEST_SUBNORMAL = 2.0**-24
# Rounding costs an ordinary op about 3e-4.
MAX_OP_ERROR = 3e-3
MAX_PROBES = 24
# An op with a constant this large is a layer with weights, which fp32 would double in the file.
MIN_WEIGHTS = 512

LAYERS = {"conv", "conv_transpose", "linear", "matmul", "gather", "lstm"}
# These make whole numbers of floats, or compare them exactly: ids may be what they get.
EXACT = {"floor", "ceil", "round", "mod", "equal", "not_equal"}
MOVES = {"identity", "reshape", "expand_dims", "squeeze", "transpose", "tile", "slice_by_index"}
# Rounding cannot hurt these more than it hurts their operands.
STEADY = MOVES | {"concat", "split", "stack", "pad", "relu", "max_pool", "gather", "conv", "linear"}
# coremltools raises their epsilon to fp16's smallest number, so it cannot vanish.
NORMS = {"layer_norm", "instance_norm", "batch_norm"}


def _peak(tensor: Tensor) -> float:
    """Infinite values are masks, which fp16 has too."""
    return float(tensor.nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0.0


def _floats(variables: Iterable[Any]) -> list[Any]:
    return [variable for variable in variables if variable.dtype is types.fp32]


def _has_weights(op: Any) -> bool:
    constants = (one.val for one in _floats(op.get_flattened_inputs()) if one.val is not None)
    return op.op_type in LAYERS and any(constant.size >= MIN_WEIGHTS for constant in constants)


def _has_extreme_number(op: Any) -> bool:
    """An epsilon or a mask's value, which matters on inputs that no probe may reach."""
    numbers = [one.val for one in _floats(op.get_flattened_inputs()) if one.val is not None]
    peaks = [_peak(torch.as_tensor(number.copy())) for number in numbers]
    return any(peak > LARGEST or 0 < peak < SMALLEST for peak in peaks)


def _is_exact(op: Any) -> bool:
    is_to_integers = op.op_type == "cast" and types.is_int(op.outputs[0].dtype)
    return is_to_integers or op.op_type in EXACT


def _rounded(tensor: Tensor) -> Tensor:
    return tensor.half().float() if tensor.is_floating_point() else tensor


def _is_touchy(op: Any, values: Values) -> bool:
    if op.op_type in STEADY or _has_weights(op):
        return False
    operands = {one: _rounded(values[one]) for one in op.get_flattened_inputs() if one in values}
    if op.op_type in NORMS:
        operands[op.epsilon] = operands[op.epsilon].clamp(min=SMALLEST_SUBNORMAL)
    for variable, result in zip(op.outputs, kernel_of(op)(operands), strict=True):
        exact = values[variable].float()
        error = torch.where(exact.isfinite(), _rounded(result).float() - exact, 0)
        if not error.norm() <= MAX_OP_ERROR * exact.nan_to_num(0, 0, 0).norm():
            return True
    return False


def _all_ops(block: Any) -> Iterator[Any]:
    for op in block.operations:
        yield op
        for inner in op.blocks:
            yield from _all_ops(inner)


def _reached(start: Iterable[Any], neighbours: Callable[[Any], Iterable[Any]]) -> set[Any]:
    reached, frontier = set(), set(start)
    while frontier:
        reached |= frontier
        frontier = {other for op in frontier for other in neighbours(op)} - reached
    return reached


def _makers(op: Any) -> list[Any]:
    makers = (variable.op for variable in _floats(op.get_flattened_inputs()))
    return [maker for maker in makers if maker and not _has_weights(maker)]


def _users(op: Any) -> list[Any]:
    return [user for variable in _floats(op.outputs) for user in variable.child_ops]


def _with_users(guards: set[Any]) -> set[Any]:
    """An epsilon lives on in a root or a copy of the sum, until something divides by that."""
    carriers = MOVES | {"sqrt", "pow"}
    carrying = _reached(guards, lambda op: (one for one in _users(op) if one.op_type in carriers))
    return carrying | {user for op in carrying for user in _users(op) if not _has_weights(user)}


class _Survey:
    """Watches the fp32 program run."""

    def __init__(self) -> None:
        self.out_of_range: set[Any] = set()
        self.touchy: set[Any] = set()
        self.peaks: dict[Any, float] = {}
        self.is_first = True

    def __call__(self, op: Any, values: Values) -> None:
        operands, results = _floats(op.get_flattened_inputs()), _floats(op.outputs)
        if op.blocks or not operands:
            return
        for variable in operands + results:
            if variable in results or variable.op is None or variable not in self.peaks:
                self.peaks[variable] = _peak(values[variable])
        peaks = [self.peaks[variable] for variable in operands + results]
        # Any value fades on some probe, as behind a closed gate. The first is an ordinary one.
        fades = self.is_first and any(
            0 < self.peaks[one] < SMALLEST for one in operands + results if one.val is None
        )
        if max(peaks) > LARGEST or fades:
            self.out_of_range.add(op)
        elif op not in self.touchy and _is_touchy(op, values):
            self.touchy.add(op)


def _float_ops(function: Any, probes: Sequence[Sequence[Tensor]]) -> set[Any]:
    survey = _Survey()
    # The file's status will name such an op. What is known without running it still holds.
    with suppress(NotEvaluated):
        program = Block(function, survey)
        for probe in probes[:MAX_PROBES]:
            program.run(probe)
            survey.is_first = False
    ops = list(_all_ops(function))
    guards = {op for op in ops if op.op_type not in NORMS and _has_extreme_number(op)}
    exact = _reached(survey.touchy | set(filter(_is_exact, ops)), _makers)
    return survey.out_of_range | exact | _with_users(guards)


def fits_half(probes: Sequence[Sequence[Tensor]]) -> Callable[[Any], bool]:
    """An `op_selector` for coremltools, which first calls it before it has changed any op."""
    float_ops = cache(lambda function: _float_ops(function, probes))

    def selector(op: Any) -> bool:
        block = op.enclosing_block
        while block.outer_op:
            block = block.outer_op.enclosing_block
        return op not in float_ops(block)

    return selector
