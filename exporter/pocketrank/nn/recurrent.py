"""Recurrent layers whose input matrix is a tensor train (Yang, Krompass and Tresp, 2017)."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from pocketbench.errors import PocketError
from pocketrank.decompose.checks import Ranks
from pocketrank.nn.base import FactorizedLayer
from pocketrank.nn.cells import TORCH_MATH, next_state, unrolled
from pocketrank.nn.linear import TTLinear

State = Tensor | tuple[Tensor, Tensor]


class Recurrent(FactorizedLayer):
    """Runs a recurrence, whatever form `input_map` takes."""

    num_layers, bidirectional = 1, False
    kind: str
    batch_first: bool
    input_size: int
    hidden_size: int
    input_map: Any
    hidden_map: nn.Linear

    def flatten_parameters(self) -> None:
        """Models written for the `torch.nn` layers often call this."""

    def states(self, projected: Tensor, state: Tensor) -> Tensor:
        weights = self.hidden_map.weight, self.hidden_map.bias
        states: Tensor = unrolled(TORCH_MATH, self.kind, projected, state, *weights)
        return states

    def _first_state(self, given: State | None, batch: int, like: Tensor) -> Tensor:
        parts = 2 if self.kind == "lstm" else 1
        if given is None:
            return like.new_zeros(batch, parts * self.hidden_size)
        given_parts = [given] if isinstance(given, Tensor) else list(given)
        allowed = (1, batch, self.hidden_size), (batch, self.hidden_size)
        if len(given_parts) != parts or any(part.shape not in allowed for part in given_parts):
            raise ValueError(f"expected a state of {parts} tensors of shape {allowed[0]}")
        return torch.cat([part.reshape(batch, -1) for part in given_parts], dim=1)

    def _split(self, state: Tensor) -> State:
        if self.kind != "lstm":
            return state
        return state[..., : self.hidden_size], state[..., self.hidden_size :]

    def _packed(self, input: PackedSequence, hx: State | None) -> tuple[PackedSequence, State]:
        sizes = input.batch_sizes.tolist()
        state = self._first_state(hx, sizes[0], input.data)
        state = state if input.sorted_indices is None else state[input.sorted_indices]
        outputs, weights = [], (self.hidden_map.weight, self.hidden_map.bias)
        for rows in self.input_map(input.data).split(sizes):
            running = next_state(TORCH_MATH, self.kind, rows, state[: len(rows)], *weights)
            outputs.append(running[:, : self.hidden_size])
            state = torch.cat([running, state[len(rows) :]])
        state = state if input.unsorted_indices is None else state[input.unsorted_indices]
        return input._replace(data=torch.cat(outputs)), self._split(state[None])

    def forward(self, input: Any, hx: State | None = None) -> tuple[Any, State]:
        if isinstance(input, PackedSequence):
            return self._packed(input, hx)
        if input.dim() not in (2, 3):
            raise ValueError(f"expected 2 or 3 axes with flat features, got {tuple(input.shape)}")
        projected, is_batched = self.input_map(input), input.dim() == 3
        if not is_batched:
            projected = projected[:, None]
        elif self.batch_first:
            projected = projected.transpose(0, 1)
        states = self.states(projected, self._first_state(hx, projected.shape[1], projected))
        output = states[..., : self.hidden_size]
        if not is_batched:
            return output[:, 0], self._split(states[-1])
        return output.transpose(0, 1) if self.batch_first else output, self._split(states[-1:])


class TTRecurrent(Recurrent):
    """One layer in one direction, called as its `torch.nn` namesake is.

    All gates share one TT matrix, whose first output mode is multiplied by their number.
    """

    gates: ClassVar[int]
    input_map: TTLinear

    def __init__(
        self,
        in_modes: Sequence[int],
        hidden_modes: Sequence[int],
        ranks: Ranks,
        batch_first: bool = False,
        bias: bool = True,
        input_size: int | None = None,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.hidden_modes, self.batch_first = tuple(hidden_modes), batch_first
        out_modes = [self.gates * mode for mode in hidden_modes[:1]] + list(hidden_modes[1:])
        self.input_map = TTLinear(in_modes, out_modes, ranks, bias, input_size, **factory)
        self.input_size, self.hidden_size = self.input_map.in_features, prod(hidden_modes)
        self.hidden_map = nn.Linear(
            self.hidden_size, self.gates * self.hidden_size, bias, **factory
        )

    @classmethod
    def from_dense(
        cls,
        dense: nn.RNNBase,
        ranks: Ranks,
        in_modes: Sequence[int],
        hidden_modes: Sequence[int],
    ) -> Self:
        matrix = dense.get_parameter("weight_ih_l0")
        options: dict[str, Any] = {"device": matrix.device, "dtype": matrix.dtype}
        layer = cls(
            in_modes,
            hidden_modes,
            ranks,
            dense.batch_first,
            dense.bias,
            dense.input_size,
            **options,
        )
        layer.kind = dense.mode.lower()
        is_plain = dense.num_layers == 1 and not dense.bidirectional and not dense.proj_size
        if not is_plain or matrix.shape != (layer.hidden_map.out_features, layer.input_size):
            raise PocketError(
                f"{dense} does not fit {cls.__name__} with hidden modes {tuple(hidden_modes)}: "
                "it takes one layer in one direction, of the same kind and hidden size."
            )
        input_map = nn.Linear(layer.input_size, len(matrix), dense.bias, device="meta")
        for linear, side in ((input_map, "ih"), (layer.hidden_map, "hh")):
            names = ("weight", "bias")[: 1 + dense.bias]
            state = {
                name: dense.get_parameter(f"{name}_{side}_l0").detach().clone() for name in names
            }
            linear.load_state_dict(state, assign=True)
        layer.input_map = TTLinear.from_dense(input_map, ranks, in_modes, layer.input_map.out_modes)
        return layer.train(dense.training)

    def factors(self) -> list[Tensor]:
        return self.input_map.factors()

    def dense_weight(self) -> Tensor:
        """The input matrix, as `weight_ih_l0` of the `torch.nn` layer."""
        return self.input_map.dense_weight()

    def config(self) -> dict[str, Any]:
        return {
            "in_modes": self.input_map.in_modes,
            "hidden_modes": self.hidden_modes,
            "ranks": self.input_map.ranks,
            "batch_first": self.batch_first,
            "bias": self.hidden_map.bias is not None,
            "input_size": self.input_size,
        }


class TTLSTM(TTRecurrent):
    gates, kind = 4, "lstm"


class TTGRU(TTRecurrent):
    gates, kind = 3, "gru"


class TTRNN(TTRecurrent):
    gates = 1

    def __init__(self, *arguments: Any, nonlinearity: str = "tanh", **options: Any) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise PocketError(f"nonlinearity must be tanh or relu, not {nonlinearity!r}.")
        super().__init__(*arguments, **options)
        self.kind = f"rnn_{nonlinearity}"

    def config(self) -> dict[str, Any]:
        return super().config() | {"nonlinearity": self.kind.removeprefix("rnn_")}


class StreamingStep(nn.Module):
    """One time step of a recurrent layer, from `torch.nn` or here, with its state passed through.

    `step(frame, *state)` takes a frame of (batch, features) and returns `(output, *state)`.
    """

    def __init__(self, layer: nn.RNNBase | Recurrent) -> None:
        super().__init__()
        if getattr(layer, "bidirectional", False):
            raise PocketError("A bidirectional layer needs the whole sequence, and cannot stream.")
        self.layer = layer

    def initial_state(self, batch: int = 1) -> tuple[Tensor, ...]:
        frame = next(self.parameters()).new_zeros(batch, self.layer.input_size)
        with torch.no_grad():
            return tuple(torch.zeros_like(part) for part in self(frame)[1:])

    def forward(self, frame: Tensor, h: Tensor | None = None, c: Tensor | None = None) -> Any:
        time = int(self.layer.batch_first)
        output, state = self.layer(frame.unsqueeze(time), h if c is None else (h, c))
        return output.squeeze(time), *(state if isinstance(state, tuple) else (state,))
