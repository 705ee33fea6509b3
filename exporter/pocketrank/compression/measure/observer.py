"""Gathers what is needed to fit one layer from the batches that pass it."""

import torch
from torch import Tensor, nn

from pocketrank.compression.measure.sensitivity import Sensitivity
from pocketrank.compression.moments import (
    Moments,
    TokenMoments,
    channels_last_rows,
    input_rows,
    sample_positions,
)
from pocketrank.compression.problem import Problem
from pocketrank.compression.sites import Dense

_MAX_WIDE_ROWS = 2048


def as_matrix(dense: Dense) -> Tensor:
    return dense.weight.T if isinstance(dense, nn.Embedding) else dense.weight.flatten(1)


class Observer:
    """Samples about `rows` positions in all from the first `batches` batches."""

    def __init__(self, dense: Dense, sensitivity: Sensitivity, rows: int, batches: int) -> None:
        self.dense, self.sensitivity, self.weight = dense, sensitivity, as_matrix(dense)
        width = self.weight.shape[1]
        if isinstance(dense, nn.Embedding):
            self.moments: Moments = TokenMoments(width, self.weight.device)
        else:
            self.moments = Moments(width)
            rows = min(rows, _MAX_WIDE_ROWS) if self.moments.is_wide else rows
        self.rows_per_batch = rows // batches + 1
        self.generator = torch.Generator().manual_seed(0)

    def see(self, batch_index: int, inputs: Tensor, residuals: Tensor | None = None) -> None:
        """`residuals` is what the dense layer's output on these inputs lacks."""
        importance = self.sensitivity.importance[batch_index]
        positions, weights = sample_positions(importance, self.rows_per_batch, self.generator)
        positions = positions.to(inputs.device)
        if residuals is not None:
            residuals = channels_last_rows(self.dense, residuals)[positions].float()
        self.moments.add(input_rows(self.dense, inputs, positions), weights, residuals)

    def problem(self, corrected: bool = False) -> Problem:
        weight, centre = self.weight, self.weight @ self.moments.mean
        if (bias := getattr(self.dense, "bias", None)) is not None:
            centre = centre + bias
        if corrected:
            change, offset = self.moments.regression()
            weight, centre = weight + change, centre + offset
        return Problem(self.dense, weight, centre, self.moments, self.sensitivity.root)
