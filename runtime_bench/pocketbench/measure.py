"""Checks and times one model against its dense baseline, on one runner."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from pocketbench import stats
from pocketbench.accuracy import relative_error
from pocketbench.errors import PocketError
from pocketbench.formats import FORMATS
from pocketbench.jobs import interleaved_job, sustained_job
from pocketbench.manifest import LayerRecord
from pocketbench.protocol import Job, ModelTask, Result, Runner
from pocketbench.results import Comparison, LayerTiming, Measurement, Sustained
from pocketbench.subjects import Contender, Subject

PROFILE_ROUNDS = 8


@dataclass(frozen=True)
class LayerFiles:
    """Model files that hold one layer, lowered and then dense. `note` explains a missing one."""

    contents: list[bytes]
    note: str | None = None


LayerWriter = Callable[[LayerRecord, str], LayerFiles]


def require_right_numbers(path: object, error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise PocketError(
            f"{path} gives wrong numbers here (relative error {error:.2g}, "
            f"limit {tolerance:.2g}), so it was not timed."
        )


def _version_advice(subject: Subject, running: str) -> str:
    try:
        if not subject.exported_for or Version(subject.exported_for) <= Version(running):
            return ""
    except InvalidVersion:
        return ""
    return (
        f" It was exported for {FORMATS[subject.format].title} {subject.exported_for}, and this "
        f"device runs {running}. Update the runtime here, or export with the older one."
    )


@dataclass(frozen=True)
class Trial:
    """Fills in `comparison` stage by stage, so that a late failure keeps the earlier results."""

    subject: Subject
    runner: Runner
    comparison: Comparison
    threads: int
    folder: Path

    @property
    def _contenders(self) -> list[Contender]:
        return [entry for entry in (self.subject.model, self.subject.dense) if entry]

    def _task(self, contender: Contender) -> ModelTask:
        return ModelTask(
            format=self.subject.format,
            path=str(contender.path.absolute()),
            accelerator=self.comparison.accelerator,
            input_sets=[contender.inputs] if contender.inputs else [],
        )

    def _run(self, job: Job, *, fresh_process: bool = False) -> Result:
        result = self.runner.run(job, self.folder, fresh_process=fresh_process)
        version = result.runtime_versions.get(self.subject.format, "unknown")
        self.comparison.runtime_version = version
        for task, model in zip(job.models, result.models, strict=True):
            if model.error:
                advice = _version_advice(self.subject, version)
                raise PocketError(f"{task.path} does not run: {model.error}{advice}")
        return result

    def _checked_cold_run(self, contender: Contender) -> tuple[Result, float | None]:
        # Load time, first run and memory mean something only in a process of their own.
        job = Job(models=[self._task(contender)], threads=self.threads)
        cold = self._run(job, fresh_process=True)
        if not contender.expected:
            return cold, None
        outputs = [tensor.read(self.folder) for tensor in cold.models[0].output_sets[0]]
        error = relative_error(outputs, contender.expected, contender.scales)
        require_right_numbers(contender.path, error, contender.tolerance)
        return cold, error

    def race(self) -> None:
        cold_runs = list(map(self._checked_cold_run, self._contenders))
        timed = self._run(interleaved_job(list(map(self._task, self._contenders)), self.threads))
        rounds = [model.rounds_us for model in timed.models]
        measurements = [
            Measurement.from_result(entry.path, cold.models[0], runs, cold.peak_memory_bytes, error)
            for entry, (cold, error), runs in zip(self._contenders, cold_runs, rounds, strict=True)
        ]
        self.comparison.conclude(measurements, rounds)
        self.comparison.note_conditions(timed)

    def sustain(self, seconds: float) -> None:
        measurements = filter(None, (self.comparison.model, self.comparison.dense))
        for contender, measurement in zip(self._contenders, measurements, strict=True):
            job = sustained_job(self._task(contender), self.threads, seconds, measurement.median_us)
            result = self._run(job)
            windows = result.models[0].rounds_us
            measurement.sustained = Sustained(
                window_seconds=job.slot_seconds,
                window_medians_us=[stats.percentile([runs], 50) for runs in windows],
                slowdown=stats.slowdown(windows),
                conditions=result.conditions,
            )

    def _time_layer(self, name: str, files: LayerFiles) -> LayerTiming:
        timing = LayerTiming(name=name, note=files.note)
        tasks = []
        for role, content in zip(("lowered", "dense"), files.contents, strict=False):
            path = self.folder / f"{role}{FORMATS[self.subject.format].suffix}"
            path.write_bytes(content)
            tasks.append(self._task(Contender(path)))
        if not tasks:
            return timing
        result = self.runner.run(interleaved_job(tasks, self.threads, PROFILE_ROUNDS), self.folder)
        if errors := [model.error for model in result.models if model.error]:
            return LayerTiming(name=name, note=errors[0])
        lowered, *dense = (model.rounds_us for model in result.models)
        timing.lowered_us = stats.percentile(lowered, 50)
        if dense:
            timing.dense_us = stats.percentile(dense[0], 50)
            timing.speedup = stats.speedup(lowered, dense[0])
        return timing

    def profile(self, write_layer: LayerWriter) -> None:
        if not self.subject.layers:
            self.comparison.warnings.append("There is no factorized layer on record to profile.")
        for layer in self.subject.layers:
            files = write_layer(layer, self.subject.format)
            self.comparison.layers.append(self._time_layer(layer.name, files))
