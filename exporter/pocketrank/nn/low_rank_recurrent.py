"""What `compress` makes of a trained `nn.LSTM`, `nn.GRU` or `nn.RNN`."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from pocketrank.nn.linear import LowRankLinear, TTLinear
from pocketrank.nn.recurrent import Recurrent


class LowRankRecurrent(Recurrent):
    """One layer in one direction with an input matrix of low rank, or a dense one for no rank.

    `kind` is lstm, gru, rnn_tanh or rnn_relu. With `train`, the arguments of a `TTLinear`, the
    matrix is a tensor train.
    """

    def __init__(
        self,
        kind: str,
        input_size: int,
        hidden_size: int,
        rank: int | None,
        batch_first: bool = False,
        train: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.kind, self.batch_first = kind, batch_first
        self.input_size, self.hidden_size = input_size, hidden_size
        sizes = input_size, {"lstm": 4, "gru": 3}.get(kind, 1) * hidden_size
        if train:
            self.input_map = TTLinear(**train)
        else:
            self.input_map = nn.Linear(*sizes) if rank is None else LowRankLinear(*sizes, rank)
        self.hidden_map = nn.Linear(hidden_size, sizes[1])

    @staticmethod
    def can_stand_for(module: Any) -> bool:
        is_stock = type(module) in (nn.LSTM, nn.GRU, nn.RNN)
        if not is_stock or module._forward_hooks or module._forward_pre_hooks:
            return False
        return module.num_layers == 1 and not module.bidirectional and not module.proj_size

    @classmethod
    @torch.no_grad()
    def equal_to(cls, dense: nn.RNNBase) -> Self:
        layer = cls(
            dense.mode.lower(), dense.input_size, dense.hidden_size, None, dense.batch_first
        )
        for linear, side in ((layer.input_map, "ih"), (layer.hidden_map, "hh")):
            linear.weight.copy_(getattr(dense, f"weight_{side}_l0"))
            linear.bias.copy_(getattr(dense, f"bias_{side}_l0", torch.zeros(())))
        return layer.train(dense.training)

    def factors(self) -> list[Tensor]:
        return [weight for weight in self.input_map.parameters() if weight.ndim > 1]

    def dense_weight(self) -> Tensor:
        """The input matrix, as `weight_ih_l0` of the `torch.nn` layer."""
        weight: Tensor = self.input_map.weight
        return weight

    def config(self) -> dict[str, Any]:
        names = ("kind", "input_size", "hidden_size", "batch_first")
        rank = getattr(self.input_map, "rank", None)
        train = {"train": self.input_map.config()} if isinstance(self.input_map, TTLinear) else {}
        return {name: getattr(self, name) for name in names} | {"rank": rank} | train
