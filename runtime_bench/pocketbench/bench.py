"""Checks and times models against their dense baselines."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from pocketbench import stats
from pocketbench.accuracy import relative_error
from pocketbench.errors import PocketError
from pocketbench.formats import FORMATS
from pocketbench.manifest import size_on_disk
from pocketbench.protocol import Job, ModelTask, Result, Runner
from pocketbench.results import Comparison, Measurement, Results
from pocketbench.runners import open_runner
from pocketbench.subjects import Contender, Subject, subjects_at

PathLike = str | os.PathLike[str]

ROUNDS = 20
SLOT_SECONDS = 0.04
# Idle thread pools spin for a while, and would take cores from the next model's slot.
SPIN_DOWN_SECONDS = 0.03
MAX_THREADS = 256


def interleaved_job(tasks: Sequence[ModelTask], threads: int, rounds: int = ROUNDS) -> Job:
    return Job(
        models=list(tasks),
        threads=threads,
        rounds=rounds,
        slot_seconds=SLOT_SECONDS,
        pause_seconds=SPIN_DOWN_SECONDS if threads > 1 else 0.0,
    )


def _run(runner: Runner, job: Job, folder: Path, *, fresh_process: bool = False) -> Result:
    result = runner.run(job, folder, fresh_process=fresh_process)
    for task, model in zip(job.models, result.models, strict=True):
        if model.error:
            raise PocketError(f"{task.path} does not run: {model.error}")
    return result


def _checked_error(contender: Contender, cold: Result, folder: Path) -> float | None:
    if not contender.expected:
        return None
    outputs = [tensor.read(folder) for tensor in cold.models[0].output_sets[0]]
    error = relative_error(outputs, contender.expected)
    if error > contender.tolerance:
        raise PocketError(
            f"{contender.path} gives wrong numbers here (relative error {error:.2g}, "
            f"limit {contender.tolerance:.2g}), so it was not timed."
        )
    return error


def _measure(subject: Subject, runner: Runner, comparison: Comparison, folder: Path) -> None:
    contenders = [subject.model] + ([subject.dense] if subject.dense else [])
    tasks, cold_runs, errors = [], [], []
    for contender in contenders:
        input_sets = [contender.inputs] if contender.inputs else []
        path = str(contender.path.absolute())
        tasks.append(ModelTask(format=subject.format, path=path, input_sets=input_sets))
        # Load time, first run and memory mean something only in a process of their own.
        job = Job(models=tasks[-1:], threads=comparison.threads)
        cold_runs.append(_run(runner, job, folder, fresh_process=True))
        errors.append(_checked_error(contender, cold_runs[-1], folder))

    timed = _run(runner, interleaved_job(tasks, comparison.threads), folder)
    rounds = [model.rounds_us for model in timed.models]
    measurements = [
        Measurement(
            path=str(contender.path),
            file_bytes=size_on_disk(contender.path),
            load_us=cold.models[0].load_us,
            first_run_us=cold.models[0].first_run_us,
            median_us=stats.percentile(runs, 50),
            p90_us=stats.percentile(runs, 90),
            p99_us=stats.percentile(runs, 99),
            peak_memory_bytes=cold.peak_memory_bytes,
            error=error,
            round_medians_us=list(map(median, runs)),
        )
        for contender, cold, error, runs in zip(contenders, cold_runs, errors, rounds, strict=True)
    ]
    comparison.runtime_version = timed.runtime_versions[subject.format]
    comparison.model = measurements[0]
    if subject.dense:
        comparison.dense = measurements[1]
        comparison.speedup = stats.speedup(*rounds)
    drift = max(map(stats.drift, rounds), key=abs)
    if abs(drift) > stats.DRIFT_LIMIT:
        comparison.warnings.append(
            f"Latency drifted by {drift:+.0%} during the run. Let the device cool and idle."
        )


def compare(subject: Subject, runner: Runner, threads: int) -> Comparison:
    comparison = Comparison(
        name=subject.name, format=subject.format, device=runner.name, threads=threads
    )
    if not runner.supports(subject.format):
        comparison.skipped = f"{FORMATS[subject.format].title} does not run on this device."
        return comparison
    with TemporaryDirectory(prefix="pocketbench-") as folder:
        try:
            _measure(subject, runner, comparison, Path(folder))
        except PocketError as error:
            comparison.failure = str(error)
    return comparison


def benchmark(
    paths: PathLike | Iterable[PathLike],
    device: str | None = None,
    threads: int = 1,
    progress: Callable[[str], object] = lambda _: None,
) -> Results:
    if not 1 <= threads <= MAX_THREADS:
        raise PocketError(f"The thread count must be from 1 to {MAX_THREADS}, not {threads}.")
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    subjects = [subject for path in paths for subject in subjects_at(Path(path))]
    comparisons = []
    with open_runner(device) as runner:
        for subject in subjects:
            progress(f"Timing {subject.name} in {FORMATS[subject.format].title}")
            comparisons.append(compare(subject, runner, threads))
    return Results(comparisons=comparisons)


def run(
    paths: PathLike | Iterable[PathLike], device: str | None = None, threads: int = 1
) -> dict[str, Any]:
    """Benchmark bundles or model files, and return what `pocketrank bench --json` prints."""
    return benchmark(paths, device, threads).model_dump(mode="json")
