"""Products, normalizations and the LSTM."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pocketrank.backends.base import NotEvaluated

LSTM_SETTINGS = {
    "output_sequence": True,
    "recurrent_activation": "sigmoid",
    "cell_activation": "tanh",
    "activation": "tanh",
}


def _matmul(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    def turned(operand: Tensor, transpose: bool) -> Tensor:
        return operand.mT if transpose and operand.dim() > 1 else operand

    common = torch.promote_types(x.dtype, y.dtype)
    return turned(x, transpose_x).to(common) @ turned(y, transpose_y).to(common)


def _layer_norm(
    x: Tensor,
    epsilon: Tensor,
    axes: list[int] | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
) -> Tensor:
    axes = sorted(axis % x.dim() for axis in axes or range(x.dim()))
    last = list(range(-len(axes), 0))
    shape = [x.shape[axis] for axis in axes]
    scale, shift = (part if part is None else part.reshape(shape) for part in (gamma, beta))
    normalized = functional.layer_norm(x.movedim(axes, last), shape, scale, shift, float(epsilon))
    return normalized.movedim(last, axes)


def _lstm_pass(
    x: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None,
) -> tuple[Tensor, ...]:
    outputs = []
    for row in functional.linear(x, weight_ih, bias):
        entering, kept, leaving, candidate = (row + hidden @ weight_hh.T).chunk(4, 1)
        cell = kept.sigmoid() * cell + entering.sigmoid() * candidate.tanh()
        hidden = leaving.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs), hidden, cell


def _lstm(
    x: Tensor, initial_h: Tensor, initial_c: Tensor, direction: str, **rest: Any
) -> tuple[Tensor, ...]:
    forward, backward = (
        [rest.pop(name + suffix, None) for name in ("weight_ih", "weight_hh", "bias")]
        for suffix in ("", "_back")
    )
    if direction == "reverse" or rest != LSTM_SETTINGS:
        raise NotEvaluated("lstm")
    if direction == "forward":
        return _lstm_pass(x, initial_h, initial_c, *forward)
    hidden, cell = initial_h.chunk(2, 1), initial_c.chunk(2, 1)
    there = _lstm_pass(x, hidden[0], cell[0], *forward)
    back, *ends = _lstm_pass(x.flip(0), hidden[1], cell[1], *backward)
    return tuple(torch.cat(pair, -1) for pair in zip(there, (back.flip(0), *ends), strict=True))


KERNELS: dict[str, Callable[..., Any]] = {
    "batch_norm": lambda x, mean, variance, epsilon, gamma=None, beta=None: torch.batch_norm(
        x, gamma, beta, mean, variance, False, 0, float(epsilon), False
    ),
    "einsum": lambda values, equation: torch.einsum(equation, *values),
    "instance_norm": lambda x, epsilon, gamma=None, beta=None: torch.group_norm(
        x, x.shape[1], gamma, beta, float(epsilon)
    ),
    "l2_norm": lambda x, epsilon: x / (x.square().sum((-3, -2, -1), True) + epsilon).sqrt(),
    "layer_norm": _layer_norm,
    "linear": lambda x, weight, bias=None: functional.linear(x, weight, bias),
    "local_response_norm": lambda x, size, alpha, beta, k: functional.local_response_norm(
        x, size, float(alpha), float(beta), k
    ),
    "lstm": _lstm,
    "matmul": _matmul,
}
