"""Factorized replacements for `nn.Conv2d`: each is a chain of smaller convolutions."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar, Literal, NamedTuple, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pocketbench.errors import PocketError
from pocketrank.decompose.checks import Ranks, checked_ranks
from pocketrank.decompose.cp import Solver, cp
from pocketrank.decompose.svd import truncated_svd
from pocketrank.decompose.tt import tt_ranks, tt_svd
from pocketrank.decompose.tucker import tucker2
from pocketrank.nn.base import FactorizedLayer, naming

Size = int | Sequence[int]
PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]
_GEOMETRY = (
    *("in_channels", "out_channels", "kernel_size"),
    *("stride", "padding", "dilation", "groups", "padding_mode"),
)


class Stage(NamedTuple):
    """One convolution of a chain, and the spatial axes of the kernel that it takes on."""

    vertical: bool = False
    horizontal: bool = False
    depthwise: bool = False


def compose(chain: Sequence[Stage], weights: Sequence[Tensor]) -> Tensor:
    """The one kernel that does what these first stages of a chain do in turn."""
    kernel = weights[0]
    for stage, weight in zip(chain[1:], weights[1:], strict=False):
        if stage.depthwise:
            kernel = kernel * weight
        else:
            kernel = torch.einsum("orab,ricd->oiacbd", weight, kernel).flatten(4, 5).flatten(2, 3)
    return kernel


def geometry(conv: nn.Module) -> dict[str, Any]:
    return {name: getattr(conv, name) for name in _GEOMETRY}


def _pair(size: Size) -> tuple[int, int]:
    height, width = (size, size) if isinstance(size, int) else size
    return height, width


class FactorizedConv2d(FactorizedLayer):
    """Takes every option of `nn.Conv2d`. With `groups`, each group has the given rank."""

    chain: ClassVar[tuple[Stage, ...]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        rank: Ranks,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        bias: bool = True,
        groups: int = 1,
        padding_mode: PaddingMode = "zeros",
        **factory: Any,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = _pair(kernel_size), _pair(stride)
        self.padding = padding if isinstance(padding, str) else _pair(padding)
        self.dilation, self.padding_mode = _pair(dilation), padding_mode
        # The dense layer checks the options, and knows how far each side is padded.
        self._margins = nn.Conv2d(**geometry(self), device="meta")._reversed_padding_repeated_twice
        with naming(f"{type(self).__name__}({in_channels}, {out_channels})"):
            shape = (out_channels // groups, in_channels // groups, *self.kernel_size)
            self.rank = self._clipped(shape, rank)
        inner = self.rank if isinstance(self.rank, tuple) else [self.rank] * (len(self.chain) - 1)
        widths = [in_channels, *(width * groups for width in inner), out_channels]
        last = len(self.chain) - 1
        self.stages = nn.Sequential(
            *(
                self._conv(stage, *widths[at : at + 2], bias=bias and at == last, **factory)
                for at, stage in enumerate(self.chain)
            )
        )
        self.reset_parameters()

    def _conv(self, stage: Stage, in_channels: int, out_channels: int, **options: Any) -> nn.Conv2d:
        def share(pair: tuple[int, int], neutral: int) -> tuple[int, int]:
            return pair[0] if stage.vertical else neutral, pair[1] if stage.horizontal else neutral

        if self.padding_mode == "zeros":
            padding = self.padding
            options["padding"] = padding if isinstance(padding, str) else share(padding, 0)
        return nn.Conv2d(
            in_channels,
            out_channels,
            share(self.kernel_size, 1),
            stride=share(self.stride, 1),
            dilation=share(self.dilation, 1),
            groups=in_channels if stage.depthwise else self.groups,
            **options,
        )

    @staticmethod
    def _clipped(shape: Sequence[int], rank: Ranks) -> int | tuple[int, ...]:
        """The rank that is used for a kernel of this shape."""
        raise NotImplementedError

    @staticmethod
    def _decompose(kernel: Tensor, rank: Any, **options: Any) -> list[Tensor]:
        """Each stage's weight for a kernel without groups."""
        raise NotImplementedError

    @classmethod
    def from_dense(cls, dense: nn.Conv2d, rank: Ranks, **options: Any) -> Self:
        with naming(dense):
            if not isinstance(dense, nn.Conv2d):
                raise PocketError("only nn.Conv2d can be factorized this way; leave it dense")
            kernels = dense.weight.chunk(dense.groups)
            rank = cls._clipped(kernels[0].shape, rank)
            per_group = [cls._decompose(kernel, rank, **options) for kernel in kernels]
        weights = [torch.cat(stage) for stage in zip(*per_group, strict=True)]
        return cls.like(dense, rank, weights, dense.bias)

    @classmethod
    def like(
        cls, dense: nn.Conv2d, rank: Ranks, weights: Sequence[Tensor], bias: Tensor | None
    ) -> Self:
        """A layer with the geometry of `dense` and these weights for its stages."""
        return cls.from_factors(dense, weights, bias, rank=rank, **geometry(dense))

    def reset_parameters(self) -> None:
        for weight in self.factors():
            nn.init.kaiming_normal_(weight, nonlinearity="linear")
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    @property
    def bias(self) -> Tensor | None:
        return cast(nn.Conv2d, self.stages[-1]).bias

    def forward(self, input: Tensor) -> Tensor:
        if self.padding_mode != "zeros":
            input = F.pad(input, self._margins, self.padding_mode)
        return cast(Tensor, self.stages(input))

    def factors(self) -> list[Tensor]:
        return [cast(nn.Conv2d, stage).weight for stage in self.stages]

    def dense_weight(self) -> Tensor:
        per_group = zip(*(weight.chunk(self.groups) for weight in self.factors()), strict=True)
        return torch.cat([compose(self.chain, weights) for weights in per_group])

    def config(self) -> dict[str, Any]:
        return geometry(self) | {"rank": self.rank, "bias": self.bias is not None}


class CPConv2d(FactorizedConv2d):
    """1x1, depthwise k x k, 1x1: a CP decomposition over (out, in, kernel position)."""

    chain = (Stage(), Stage(vertical=True, horizontal=True, depthwise=True), Stage())

    @staticmethod
    def _clipped(shape: Sequence[int], rank: Ranks) -> int:
        return checked_ranks(rank, 1)[0]

    @staticmethod
    def _decompose(
        kernel: Tensor, rank: int, solver: Solver = "als", **options: Any
    ) -> list[Tensor]:
        outputs, inputs, taps = cp(kernel.flatten(2), rank, solver, **options)
        return [inputs.T, taps.T, outputs]


class TuckerConv2d(FactorizedConv2d):
    """1x1, k x k, 1x1. `rank` is one number, or the widths (after the input, before the output)."""

    chain = (Stage(), Stage(vertical=True, horizontal=True), Stage())

    @staticmethod
    def _clipped(shape: Sequence[int], rank: Ranks) -> tuple[int, ...]:
        in_rank, out_rank = checked_ranks(rank, 2)
        return min(in_rank, shape[1]), min(out_rank, shape[0])

    @staticmethod
    def _decompose(kernel: Tensor, rank: Sequence[int], **options: Any) -> list[Tensor]:
        core, outputs, inputs = tucker2(kernel, rank[::-1], **options)
        return [inputs.T, core, outputs]


class TTConv2d(FactorizedConv2d):
    """1x1, k x 1, 1 x k, 1x1: a tensor train over (in, height, width, out), with three ranks."""

    chain = (Stage(), Stage(vertical=True), Stage(horizontal=True), Stage())

    @staticmethod
    def _clipped(shape: Sequence[int], rank: Ranks) -> tuple[int, ...]:
        return tt_ranks([*shape[1:], shape[0]], rank)[1:-1]

    @staticmethod
    def _decompose(kernel: Tensor, rank: Sequence[int], **options: Any) -> list[Tensor]:
        inputs, *spatial, outputs = tt_svd(kernel.movedim(0, -1), rank, **options)
        return [inputs[0].T, *(core.permute(2, 0, 1) for core in spatial), outputs[..., 0].T]


class SplitConv2d(FactorizedConv2d):
    """k x 1, then 1 x k."""

    chain = (Stage(vertical=True), Stage(horizontal=True))

    @staticmethod
    def _clipped(shape: Sequence[int], rank: Ranks) -> int:
        return min(*checked_ranks(rank, 1), shape[1] * shape[2], shape[0] * shape[3])

    @staticmethod
    def _decompose(kernel: Tensor, rank: int, **options: Any) -> list[Tensor]:
        unfolded = kernel.permute(0, 3, 1, 2).flatten(2).flatten(0, 1)
        horizontal, vertical = truncated_svd(unfolded, rank, **options)
        return [vertical, horizontal.unflatten(0, (len(kernel), -1)).transpose(1, 2)]


class LowRankConv2d(FactorizedConv2d):
    """k x k to `rank` channels, then 1x1. The only form that helps a 1x1 convolution."""

    chain = (Stage(vertical=True, horizontal=True), Stage())

    @staticmethod
    def _clipped(shape: Sequence[int], rank: Ranks) -> int:
        return min(*checked_ranks(rank, 1), shape[0], prod(shape[1:]))

    @staticmethod
    def _decompose(kernel: Tensor, rank: int, **options: Any) -> list[Tensor]:
        return list(truncated_svd(kernel.flatten(1), rank, **options)[::-1])
