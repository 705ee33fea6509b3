"""Runs the ops of an ML program in order.

Each value is rounded or wrapped to the type that the program declares for it. Within one op,
floats are computed in fp32 and integers in int64.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from coremltools.converters.mil.mil import types
from torch import Tensor

from pocketbench.protocol import Array
from pocketrank.backends.coreml.ops import Kernel, kernel_of

Values = dict[Any, Tensor]
# Is shown each op, with the values that are alive once it has run.
Observer = Callable[[Any, Values], None]

DTYPES = {
    types.bool: torch.bool,
    types.fp16: torch.float16,
    types.fp32: torch.float32,
    types.int8: torch.int8,
    types.int16: torch.int16,
    types.int32: torch.int32,
    types.uint8: torch.uint8,
    types.uint16: torch.uint16,
}


def _as_declared(value: Any, variable: Any) -> Tensor:
    tensor = (
        value
        if isinstance(value, Tensor)
        else torch.from_numpy(np.require(value, None, ["C", "W"]))
    )
    tensor = tensor.to(DTYPES[variable.dtype])
    if tensor.is_floating_point():
        return tensor.float()
    return tensor if tensor.dtype is torch.bool else tensor.long()


class Block:
    """A function or a loop's body, ready to be run many times."""

    def __init__(self, block: Any, observe: Observer = lambda *_: None) -> None:
        inputs = block.inputs
        self.inputs = list(inputs.values() if isinstance(inputs, dict) else inputs)
        self.outputs, self.observe = list(block.outputs), observe
        self.constants: Values = {}
        self.steps: list[tuple[Any, Kernel]] = []
        for op in block.operations:
            if op.op_type.startswith("const"):
                self._store(op)
            else:
                self.steps.append((op, self._loop(op) if op.blocks else kernel_of(op)))
        self.last_use = {variable: op for op, _ in self.steps for variable in _reads(op)}
        self.last_use.update(dict.fromkeys(self.outputs))

    def _store(self, op: Any) -> None:
        (variable,) = op.outputs
        if variable.dtype in DTYPES:
            value = variable.val if op.op_type == "const" else op.materialized_val_inference()
            self.constants[variable] = _as_declared(value, variable)

    def _loop(self, op: Any) -> Kernel:
        if op.op_type != "while_loop":
            return kernel_of(op)
        condition, body = (Block(block, self.observe) for block in op.blocks)

        def loop(values: Values) -> list[Tensor]:
            carried = [values[variable] for variable in op.loop_vars]
            while condition.run(carried, values)[0]:
                carried = body.run(carried, values)
            return carried

        return loop

    def run(self, inputs: Sequence[Tensor | Array], outer: Values | None = None) -> list[Tensor]:
        values = (outer or {}) | self.constants
        for variable, value in zip(self.inputs, inputs, strict=True):
            tensor = _as_declared(value, variable)
            # Core ML takes a scalar input as a list of one.
            values[variable] = torch.atleast_1d(tensor) if variable.rank else tensor
        for op, kernel in self.steps:
            for variable, result in zip(op.outputs, kernel(values), strict=True):
                values[variable] = _as_declared(result, variable)
            self.observe(op, values)
            for variable in op.get_flattened_inputs():
                if self.last_use[variable] is op:
                    values.pop(variable, None)
        return [values[variable] for variable in self.outputs]


def _reads(op: Any) -> list[Any]:
    read = list(op.get_flattened_inputs())
    for block in op.blocks:
        read += [variable for inner in block.operations for variable in _reads(inner)]
        read += block.outputs
    return read
