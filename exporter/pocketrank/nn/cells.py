"""The arithmetic of LSTM, GRU and RNN cells, written once for training and for every backend.

A state is the hidden vector, followed for an LSTM by the cell vector. The inputs arrive already
multiplied by their matrix, with time on the first axis.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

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


@torch.library.custom_op("pocketrank::recur", mutates_args=())
def recur(kind: str, projected: Tensor, state: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Every step's state, as one node of a trace. Each backend then loops in its own way."""
    states: Tensor = unrolled(TORCH_MATH, kind, projected, state, weight, bias)
    return states


@recur.register_fake
def _(kind: str, projected: Tensor, state: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return state.new_empty(projected.shape[0], *state.shape)
