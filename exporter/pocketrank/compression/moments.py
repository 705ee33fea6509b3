"""A layer as a matrix acting on rows, and the second moments of those rows."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pocketrank.decompose.product import product

# Wider inputs are kept as rows: their covariance would not fit in memory.
MAX_COVARIANCE_WIDTH = 5000
_BLOCK = 768


def channels_last_rows(layer: nn.Module, values: Tensor) -> Tensor:
    """One row per position, for an output of `layer` or a gradient of one."""
    if hasattr(layer, "kernel_size"):
        values = values.movedim(-3, -1)
    return values.reshape(-1, values.shape[-1])


def input_rows(layer: nn.Module, inputs: Tensor, positions: Tensor) -> Tensor:
    """What `layer.weight.flatten(1)` multiplies at these output positions."""
    if isinstance(layer, nn.Embedding):
        return inputs.flatten()[positions]
    if not isinstance(layer, nn.Conv2d):
        return channels_last_rows(layer, inputs)[positions].float()
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    windows = inputs.reshape(-1, *inputs.shape[-3:])
    if any(layer._reversed_padding_repeated_twice):
        windows = F.pad(windows, layer._reversed_padding_repeated_twice, mode)
    for axis, size, stride, dilation in zip(
        (2, 3), layer.kernel_size, layer.stride, layer.dilation, strict=True
    ):
        windows = windows.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
    windows = windows.movedim(1, 3)
    return windows[torch.unravel_index(positions, windows.shape[:3])].flatten(1).float()


def sample_positions(
    importance: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """About `count` positions, the important ones more often, and the weight that each carries."""
    importance = importance.float().cpu()
    chance = (importance * count / importance.sum().clamp_min(1e-30)).clamp(max=1)
    positions = (torch.rand(len(chance), generator=generator) < chance).nonzero()[:, 0]
    return positions, importance[positions] / chance[positions]


def damped(gram: Tensor, strength: float) -> Tensor:
    """Shrink towards the diagonal, with a floor for features that were never active."""
    diagonal = gram.diagonal()
    result = gram.clone()
    result.diagonal().add_(strength * (diagonal + 0.01 * diagonal.mean()) + 1e-20)
    return result


class Moments:
    """Weighted mean and covariance of a layer's input rows, and how they predict a residual."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.is_wide = width > MAX_COVARIANCE_WIDTH
        self.total = self.total_of_squares = 0.0
        self._rows: list[Tensor] = []
        self._sums: dict[str, Tensor] = {}
        self._shift: Tensor | None = None

    def add(self, rows: Tensor, weights: Tensor, residuals: Tensor | None = None) -> None:
        if not len(rows):
            return
        if self._shift is None:  # Near the mean, so that float32 sums lose nothing.
            self._shift = rows.mean(0)
        roots = weights.to(rows).sqrt()[:, None]
        rows = (rows - self._shift) * roots
        self.total += float(weights.sum())
        self.total_of_squares += float(weights.double().square().sum())
        self._accumulate("rows", (rows * roots).sum(0))
        if residuals is not None:
            self._accumulate("residuals", (residuals * roots.square()).sum(0))
            if not self.is_wide:
                self._accumulate("cross", product((residuals * roots).T, rows))
        self._rows.append(torch.cat([rows, roots], dim=1))
        if not self.is_wide and sum(map(len, self._rows)) >= 1024:
            self._flush()

    def _accumulate(self, name: str, value: Tensor) -> None:
        self._sums[name] = self._sums[name].add_(value) if name in self._sums else value

    def _flush(self) -> None:
        """Add the waiting rows to the lower triangle of the Gram matrix."""
        columns, self._rows = torch.cat(self._rows)[:, :-1].T.contiguous(), []
        if "gram" not in self._sums:
            self._sums["gram"] = columns.new_zeros(self.width, self.width)
        for start in range(0, self.width, _BLOCK):
            stop = start + _BLOCK
            self._sums["gram"][start:stop, :stop] += product(columns[start:stop], columns[:stop].T)

    @property
    def scarcity(self) -> float:
        """Features per effective row: near 1 or above, the moments are mostly noise."""
        return self.width * self.total_of_squares / self.total**2

    def _average(self, name: str) -> Tensor:
        return self._sums[name] / self.total

    @property
    def mean(self) -> Tensor:
        assert self._shift is not None
        return self._shift + self._average("rows")

    @cached_property
    def covariance(self) -> Tensor:
        if self._rows:
            self._flush()
        lower, offset = self._sums.pop("gram").tril_().div_(self.total), self._average("rows")
        gram = (lower + lower.tril(-1).T).addr_(offset, offset, alpha=-1)
        # Inputs that never vary, such as a class token's, leave only rounding errors here.
        gram.diagonal().add_(1e-8 * self.mean.square().mean())
        return damped(gram, 0.002 + 0.05 * self.scarcity)

    def whitened(self, matrix: Tensor) -> Tensor:
        """A matrix M with M M' = matrix C matrix', for the covariance C."""
        if not self.is_wide:
            return product(matrix, torch.linalg.cholesky(self.covariance))
        stacked = torch.cat(self._rows) / self.total**0.5
        rows = stacked[:, :-1] - stacked[:, -1:] * self._average("rows")
        floor = 0.05 * self.scarcity * rows.square().sum(0).mean()
        return torch.cat([product(matrix, rows.T), matrix * floor.sqrt()], dim=1)

    def regression(self) -> tuple[Tensor | float, Tensor]:
        """The ridge estimate of the residual: a change of weight, and the change at the mean."""
        offset = self._average("residuals")
        if self.is_wide:
            return 0.0, offset
        cross = self._sums["cross"] / self.total - offset.outer(self._average("rows"))
        factor = torch.linalg.cholesky(damped(self.covariance, self.scarcity))
        return torch.cholesky_solve(cross.T, factor).T, offset


class EvenMoments(Moments):
    """Inputs about which nothing is known."""

    def __init__(self, width: int, device: torch.device) -> None:
        super().__init__(width)
        self.device = device

    @property
    def mean(self) -> Tensor:
        return torch.zeros(self.width, device=self.device)

    @cached_property
    def covariance(self) -> Tensor:
        return torch.eye(self.width, device=self.device)

    def whitened(self, matrix: Tensor) -> Tensor:
        return matrix


class TokenMoments(EvenMoments):
    """An embedding's inputs are one-hot rows, so their moments are token counts."""

    def __init__(self, width: int, device: torch.device) -> None:
        super().__init__(width, device)
        self.counts = torch.zeros(width, device=device)

    def add(self, rows: Tensor, weights: Tensor, residuals: Tensor | None = None) -> None:
        self.counts.index_add_(0, rows, weights.to(self.counts))
        self.total += float(weights.sum())

    def whitened(self, matrix: Tensor) -> Tensor:
        # A quarter of the weight goes to all tokens alike, seen or not.
        return matrix * (0.75 * self.counts / self.total + 0.25 / self.width).sqrt()
