"""Rewrites LSTM, GRU and RNN layers as one input projection and a loop over time.

ExecuTorch's and LiteRT's converters would trace every step, which takes minutes for a long
sequence. Each backend supplies its own loop.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.nn import functional

# (kind, projected inputs, first state, recurrent weight, recurrent bias) to every step's state.
# A state is the hidden vector, followed for an LSTM by the cell vector.
Loop = Callable[[str, Tensor, Tensor, Tensor, Tensor], Tensor]

aten = torch.ops.aten
KINDS = {
    aten.lstm.input: "lstm",
    aten.gru.input: "gru",
    aten.rnn_tanh.input: "rnn_tanh",
    aten.rnn_relu.input: "rnn_relu",
}


# Up to here, unrolling converts quickly and lets the delegates take every step.
MAX_UNROLLED_STEPS = 8
TORCH_MATH = SimpleNamespace(
    linear=functional.linear,
    sigmoid=torch.sigmoid,
    tanh=torch.tanh,
    relu=torch.relu,
    concatenate=torch.cat,
    stack=torch.stack,
)


def next_state(math: Any, kind: str, projected: Any, state: Any, weight: Any, bias: Any) -> Any:
    """`math` supplies the functions of `TORCH_MATH` for the arrays' library."""
    size = weight.shape[1]

    def part(array: Any, number: int) -> Any:
        return array[:, number * size : (number + 1) * size]

    hidden = part(state, 0) if kind == "lstm" else state
    recurrent = math.linear(hidden, weight, bias)
    if kind == "gru":
        gates = math.sigmoid(projected + recurrent)
        candidate = math.tanh(part(projected, 2) + part(gates, 0) * part(recurrent, 2))
        return candidate + part(gates, 1) * (hidden - candidate)
    total = projected + recurrent
    if kind == "lstm":
        gates = math.sigmoid(total)
        cell = part(gates, 1) * part(state, 1) + part(gates, 0) * math.tanh(part(total, 2))
        return math.concatenate([part(gates, 3) * math.tanh(cell), cell], 1)
    return math.tanh(total) if kind == "rnn_tanh" else math.relu(total)


def unrolled(math: Any, kind: str, projected: Any, state: Any, weight: Any, bias: Any) -> Any:
    states = []
    for time in range(len(projected)):
        state = next_state(math, kind, projected[time], state, weight, bias)
        states.append(state)
    return math.stack(states)


def _direction(
    loop: Loop, kind: str, sequence: Tensor, state: Tensor, weights: Sequence[Tensor], back: bool
) -> tuple[Tensor, Tensor]:
    input_weight, weight, *biases = weights
    input_bias, bias = biases or (None, torch.zeros(len(weight), dtype=weight.dtype))
    projected = functional.linear(sequence, input_weight, input_bias)
    loop = loop if len(projected) > MAX_UNROLLED_STEPS else partial(unrolled, TORCH_MATH)
    states = loop(kind, projected.flip(0) if back else projected, state, weight, bias)
    hidden = states[..., : weight.shape[1]]
    return hidden.flip(0) if back else hidden, states[-1]


def _looped_layer(loop: Loop, kind: str) -> Callable[..., tuple[Tensor, ...]]:
    def looped_recurrence(
        sequence: Tensor, first: Any, weights: list[Tensor], *settings: Any
    ) -> tuple[Tensor, ...]:
        _has_bias, layers, _dropout, _train, bidirectional, batch_first = settings
        starts = torch.cat(list(first), dim=2) if kind == "lstm" else first
        directions = 1 + bidirectional
        count = len(weights) // (layers * directions)
        sequence = sequence.transpose(0, 1) if batch_first else sequence
        ends = []
        for layer in range(layers):
            outputs = []
            for number in range(layer * directions, (layer + 1) * directions):
                own, back = weights[number * count :][:count], bool(number % directions)
                output, end = _direction(loop, kind, sequence, starts[number], own, back)
                outputs.append(output)
                ends.append(end)
            sequence = torch.cat(outputs, dim=2)
        last = torch.stack(ends).chunk(2, dim=2) if kind == "lstm" else [torch.stack(ends)]
        return sequence.transpose(0, 1) if batch_first else sequence, *last

    return looped_recurrence


def use_loops(module: GraphModule, loop: Loop) -> None:
    for node in module.graph.nodes:
        if node.op == "call_function" and node.target in KINDS:
            _, _, weights, has_bias, layers, _, _, bidirectional, _ = node.args
            # An LSTM with a projection has a fifth weight, and is left to the converter.
            if len(weights) == layers * (1 + bidirectional) * (4 if has_bias else 2):
                node.target = _looped_layer(loop, KINDS[node.target])
    module.recompile()
