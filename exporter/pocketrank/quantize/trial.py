"""Judges int8 outputs over many real samples together, by what each output is for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

import torch
from torch import Tensor

from pocketbench.accuracy import DISCRETE, NOT_JUDGED, relative_error
from pocketrank.quantize.samples import batch_size
from pocketrank.quantize.schemes import INT8
from pocketrank.quantize.stages import Samples
from pocketrank.tasks.classifier import are_chances
from pocketrank.tasks.plain import Task
from pocketrank.verify.scales import real_scales, typical

# For each point of top-1 that may be lost: the error of a part, and the share of changed labels.
ERROR_LIMIT, LABEL_LIMIT = INT8.tolerance, 0.02
_MOST_ERROR = 0.25
# All but this share of scores must be well within the limit, taken as an absolute difference.
_STRAY_SCORES, _SCORE_ROOM = 0.001, 0.7
# Masks put logits at -1e4 or below.
_MASKED = -9e3
# The exponential magnifies errors in chances, and their drop is judged as well.
_CHANCES_ROOM = 3


@dataclass(frozen=True)
class Outcome:
    error: float
    # The share of class numbers and flags that differ.
    changed_labels: float
    score_error: float
    drop: float | None

    def excess(self, max_drop: float) -> float:
        """How many times its limit the worst of these is."""
        limit = error_limit(max_drop)
        shares = [self.error / limit, self.score_error / (_SCORE_ROOM * limit)]
        shares.append(self.changed_labels / (LABEL_LIMIT * max(max_drop, 1e-3)))
        if self.drop:
            shares.append(self.drop / max(max_drop, 1e-6))
        return max(shares)


def error_limit(max_drop: float) -> float:
    return min(_MOST_ERROR, ERROR_LIMIT * max(1.0, max_drop))


def part_scales(rows: Tensor) -> Tensor:
    """A part holds the places in a sample's output whose peaks over all samples are alike."""
    is_masked = rows < _MASKED
    is_plain = rows.isfinite() & ~is_masked
    values = torch.where(is_plain, rows, 0).double()
    peaks = values.abs().amax(0)
    levels = real_scales(peaks, [peaks], typical(peaks), is_edge=False)
    swings = torch.where(is_plain, values - values.sum(0) / is_plain.sum(0), 0)
    scales = torch.full_like(rows, NOT_JUDGED)
    for level in levels.unique().tolist():
        part = is_plain & (levels == level)
        size, swing = max(typical(values[part]), level / 4), typical(swings[part])
        # An offset, as in a year or a price, must not hide the loss of what varies.
        scales[part] = min(size, 4 * swing) if swing > 1e-4 * size else size
    scales[is_masked] = typical(rows[is_masked]) or 1.0
    return scales


def _score_error(actual: Tensor, expected: Tensor) -> float:
    """Scores are the places that always lie between 0 and 1, and are not a classifier's chances."""
    are_scores = ((expected > 0) & (expected <= 1)).all(0, keepdim=True).expand(expected.shape)
    if not are_scores.any() or are_chances(expected):
        return 0.0
    distances = (actual - expected).abs()[are_scores]
    return float(distances.topk(1 + int(_STRAY_SCORES * len(distances))).values[-1])


@dataclass(frozen=True)
class Trial:
    """`answers` has the original model's outputs for each set of `inputs`."""

    inputs: Samples
    answers: Samples
    are_discrete: Sequence[bool]
    tasks: Sequence[Task]

    def _rows(self, sets: Sequence[Sequence[Any]]) -> list[Tensor]:
        """Each output of all the samples, which lie along the first axis."""
        batch, joined = batch_size(self.inputs), []
        for arrays in zip(*sets, strict=True):
            stack = torch.stack([*map(torch.as_tensor, arrays)])
            if batch in stack.shape[1:]:
                stack = stack.movedim(stack.shape.index(batch, 1), 1).flatten(0, 1)
            joined.append(stack)
        return joined

    @cached_property
    def expected(self) -> list[Tensor]:
        return self._rows(self.answers)

    @cached_property
    def scales(self) -> list[Tensor]:
        def scales_of(rows: Tensor, is_discrete: bool) -> Tensor:
            if is_discrete or not rows.numel():
                return torch.full(rows.shape, DISCRETE)
            return part_scales(rows.float()) * (_CHANCES_ROOM if are_chances(rows) else 1)

        return list(map(scales_of, self.expected, self.are_discrete))

    def typical_scales(self) -> list[Tensor]:
        """For each output of one input set: the scale that each of its elements mostly has."""
        batch, found = batch_size(self.inputs), []
        for scales, answer in zip(self.scales, self.answers[0], strict=True):
            least = torch.where(scales > 0, scales, inf).amin(0)
            axis = answer.shape.index(batch) if batch in answer.shape else None
            found.append((least if axis is None else least.unsqueeze(axis)).expand(answer.shape))
        return found

    def outcome(self, results: Sequence[Sequence[Any]]) -> Outcome:
        shapes = [[[tuple(x.shape) for x in each] for each in s] for s in (results, self.answers)]
        if shapes[0] != shapes[1]:
            return Outcome(inf, 0.0, 0.0, None)
        errors, labels, strays, drops = [0.0], [0.0], [0.0], []
        outputs = zip(
            self._rows(results),
            self.expected,
            self.scales,
            self.are_discrete,
            self.tasks,
            strict=True,
        )
        for actual, expected, scales, is_discrete, task in outputs:
            error = relative_error([actual.numpy()], [expected.numpy()], [scales.numpy()])
            (labels if is_discrete else errors).append(error)
            if not is_discrete and error < inf and expected.numel():
                drops.append(task.drop(actual.float(), expected.float()))
                strays.append(_score_error(actual.float(), expected.float()))
        drop = max((drop for drop in drops if drop is not None), default=None)
        return Outcome(max(errors), max(labels), max(strays), drop)
