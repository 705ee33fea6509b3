"""Times and scores exported files side by side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from pocketbench import stats
from pocketbench.accuracy import relative_error
from pocketbench.manifest import size_on_disk
from pocketbench.results import Comparison, Measurement
from pocketrank.compression.measure.trial_files import Timing, TrialFiles
from pocketrank.compression.report.schema import Estimate, Row
from pocketrank.tasks.plain import Task

Files = Sequence[tuple[Row, Path]]


def time_rows(files: Files, bench: TrialFiles) -> Timing:
    """Fill in each row's size and time. All files are of one format, and the first is dense."""
    race = bench.race([path for _, path in files])
    for (row, path), own in zip(files, race.rounds, strict=True):
        row.bytes, row.median_us = size_on_disk(path), stats.percentile(own, 50)
        if own is not race.rounds[0]:
            row.against, row.speedup = files[0][0].title, stats.speedup(own, race.rounds[0])
    return race


def as_comparison(name: str, files: Files, race: Timing, precision: str) -> Comparison:
    """The factorized and dense files of one precision, as `bench` would have reported them."""
    format_name = files[0][0].format
    timed = zip(files, race.result.models, strict=True)
    pair = [(path, result) for (row, path), result in timed if row.precision == precision][::-1]
    comparison = Comparison(
        name=name,
        format=format_name,
        device=race.hardware,
        threads=1,
        runtime_version=race.result.runtime_versions.get(format_name),
    )
    measurements = [
        Measurement.from_result(path, result, result.rounds_us) for path, result in pair
    ]
    comparison.conclude(measurements, [result.rounds_us for _, result in pair])
    comparison.note_conditions(race.result)
    return comparison


def score_row(
    row: Row, output: Tensor, dense_output: Tensor, labels: Tensor | None, task: Task
) -> None:
    error = relative_error([output.numpy()], [dense_output.numpy()])
    row.output_error = error if np.isfinite(error) else None
    row.estimated_drop = task.drop(output, dense_output)
    answers, dense_answers = task.answers(output), task.answers(dense_output)
    if answers is None or dense_answers is None:
        return
    row.agreement = Estimate.of_share(answers == dense_answers)
    if labels is not None:
        row.accuracy = Estimate.of_share(answers == labels)
        if output is not dense_output:
            row.drop = Estimate.of_drop(answers == labels, dense_answers == labels)
