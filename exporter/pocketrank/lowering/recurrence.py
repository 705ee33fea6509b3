"""Rewrites LSTM, GRU and RNN layers as one input projection and a loop over time.

ExecuTorch's and LiteRT's converters would trace every step, which takes minutes for a long
sequence. Each backend supplies its own loop.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._higher_order_ops.scan import scan_op
from torch.fx import GraphModule
from torch.nn import functional

from pocketrank.nn.cells import TORCH_MATH, next_state, unrolled

# (kind, projected inputs, first state, recurrent weight, recurrent bias) to every step's state.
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


def _direction(
    loop: Loop, kind: str, sequence: Tensor, state: Tensor, weights: Sequence[Tensor], back: bool
) -> tuple[Tensor, Tensor]:
    input_weight, weight, *biases = weights
    input_bias, bias = biases or (None, torch.zeros(len(weight), dtype=weight.dtype))
    projected = functional.linear(sequence, input_weight, input_bias)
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


def _projected_lstm(*arguments: Any) -> Any:
    return decomposition_table[aten.lstm.input](*arguments)


def scan(kind: str, projected: Tensor, first: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A loop that ExecuTorch and ONNX both keep as a loop."""

    def step(state: Tensor, row: Tensor, *weights: Tensor) -> list[Tensor]:
        state = next_state(TORCH_MATH, kind, row, state, *weights)
        return [state, state.clone()]  # A scan's results may not share memory.

    states: Tensor = scan_op(step, [first.clone()], [projected], (weight, bias))[1]
    return states


unroll: Loop = partial(unrolled, TORCH_MATH)


def use_loops(
    module: GraphModule,
    loop: Loop,
    native: Collection[str] = (),
    unrolled_steps: int = MAX_UNROLLED_STEPS,
) -> None:
    """torch.nn's layers of the `native` kinds are left to a converter that has ops for them."""

    def recurrence(kind: str, projected: Tensor, *rest: Tensor) -> Tensor:
        return (loop if len(projected) > unrolled_steps else unroll)(kind, projected, *rest)

    for node in module.graph.nodes:
        if node.target is torch.ops.pocketrank.recur.default:
            node.target = recurrence
        elif node.target in KINDS:
            _, _, weights, has_bias, layers, _, _, bidirectional, _ = node.args
            if len(weights) > layers * (1 + bidirectional) * (4 if has_bias else 2):
                # An LSTM with a projection has a fifth weight, which no format's own op takes.
                node.target = _projected_lstm
            elif KINDS[node.target] not in native:
                node.target = _looped_layer(recurrence, KINDS[node.target])
    module.recompile()
