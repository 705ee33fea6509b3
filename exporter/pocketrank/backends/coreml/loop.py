"""A recurrence as a Core ML `while_loop`, in the form that coremltools gives PyTorch's GRU.

Unrolled, each step would take a tenth of a second to convert and add 12 kB to the file.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

from coremltools.converters.mil import Builder
from coremltools.converters.mil.frontend.torch.ops import _get_inputs
from coremltools.converters.mil.frontend.torch.torch_op_registry import register_torch_op

from pocketrank.nn.cells import next_state

# The Neural Engine takes no loops, so short sequences stay unrolled.
MAX_UNROLLED_STEPS = 32


@dataclass(frozen=True)
class _Value:
    """Gives a program's variable the operators that a cell uses."""

    variable: Any

    def __add__(self, other: Self) -> "_Value":
        return _Value(Builder.add(x=self.variable, y=other.variable))

    def __sub__(self, other: Self) -> "_Value":
        return _Value(Builder.sub(x=self.variable, y=other.variable))

    def __mul__(self, other: Self) -> "_Value":
        return _Value(Builder.mul(x=self.variable, y=other.variable))

    def __getitem__(self, index: tuple[slice, slice]) -> "_Value":
        bounds = {"begin": [0, index[1].start], "end": [0, index[1].stop]}
        return _Value(Builder.slice_by_index(x=self.variable, end_mask=[True, False], **bounds))


_MATH = SimpleNamespace(
    linear=lambda x, weight, bias: _Value(Builder.linear(x=x.variable, weight=weight, bias=bias)),
    sigmoid=lambda x: _Value(Builder.sigmoid(x=x.variable)),
    tanh=lambda x: _Value(Builder.tanh(x=x.variable)),
    relu=lambda x: _Value(Builder.relu(x=x.variable)),
    concatenate=lambda parts, axis: _Value(
        Builder.concat(values=[part.variable for part in parts], axis=axis)
    ),
)


def _translate(context: Any, node: Any) -> None:
    kind, projected, first, weight, bias = _get_inputs(context, node, expected=5)
    kind, steps = getattr(kind, "val", kind), projected.shape[0]

    def row(sequence: Any, time: Any) -> _Value:
        picked = Builder.gather(x=sequence, indices=time, axis=0)
        return _Value(Builder.squeeze(x=picked, axes=[0]))

    def step(time: Any, states: Any) -> tuple[Any, Any]:
        state = next_state(_MATH, kind, row(projected, time), row(states, time), weight, bias)
        later, update = Builder.add(x=time, y=1), Builder.expand_dims(x=state.variable, axes=[0])
        return later, Builder.scatter(data=states, indices=later, updates=update, mode="update")

    # Every row is overwritten. Zeros would be stored in the file, so part of the input stands in.
    blank = Builder.slice_by_size(x=projected, begin=[0, 0, 0], size=[-1, -1, first.shape[1]])
    start = [Builder.expand_dims(x=first, axes=[0]), blank]
    _, states = Builder.while_loop(
        _cond=lambda time, _: Builder.less(x=time, y=steps),
        _body=step,
        loop_vars=([0], Builder.concat(values=start, axis=0)),
    )
    bounds = {"begin": [1, 0, 0], "end": [0, 0, 0], "end_mask": [True] * 3}
    context.add(Builder.slice_by_index(x=states, name=node.name, **bounds))


register_torch_op(_translate, torch_alias=["pocketrank::recur"])
