"""What a benchmark reports. `bench --json` prints these."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, Self

from pydantic import BaseModel, Field

from pocketbench import stats
from pocketbench.manifest import size_on_disk
from pocketbench.protocol import Conditions, ModelResult, Result
from pocketbench.stats import Rounds, Speedup

RESULTS_VERSION = 1
EMULATOR_WARNING = "This is an emulator: its times say nothing about a phone's."


class Sustained(BaseModel):
    """A model run without rest. `slowdown` is its last third against its first window."""

    window_seconds: float
    window_medians_us: list[float]
    slowdown: float
    conditions: Conditions | None


class Measurement(BaseModel):
    """`peak_memory_bytes` is what loading and running add to a fresh process. Apps have none."""

    path: str
    file_bytes: int
    load_us: float
    first_run_us: float
    median_us: float
    p90_us: float
    p99_us: float
    peak_memory_bytes: int | None
    error: float | None
    round_medians_us: list[float]
    sustained: Sustained | None = None

    @classmethod
    def from_rounds(cls, rounds: Rounds, **fields: Any) -> Self:
        return cls(
            median_us=stats.percentile(rounds, 50),
            p90_us=stats.percentile(rounds, 90),
            p99_us=stats.percentile(rounds, 99),
            round_medians_us=list(map(median, rounds)),
            **fields,
        )

    @classmethod
    def from_result(
        cls,
        path: Path,
        first: ModelResult,
        rounds: Rounds,
        peak_memory_bytes: int | None = None,
        error: float | None = None,
    ) -> Self:
        return cls.from_rounds(
            rounds,
            path=str(path),
            file_bytes=size_on_disk(path),
            load_us=first.load_us,
            first_run_us=first.first_run_us,
            peak_memory_bytes=peak_memory_bytes,
            error=error,
        )


class LayerTiming(BaseModel):
    """One layer alone, in fp32. `note` says why a time is missing."""

    name: str
    lowered_us: float | None = None
    dense_us: float | None = None
    speedup: Speedup | None = None
    note: str | None = None


class Comparison(BaseModel):
    """One model in one runtime on one device, beside its dense baseline if it has one."""

    name: str
    # The path as it was given, if another model in the same run has this name.
    location: str | None = None
    format: str
    device: str
    serial: str | None = None
    threads: int | None
    accelerator: str | None = None
    runtime_version: str | None = None
    model: Measurement | None = None
    dense: Measurement | None = None
    speedup: Speedup | None = None
    layers: list[LayerTiming] = Field(default_factory=list)
    conditions: Conditions | None = None
    warnings: list[str] = Field(default_factory=list)
    skipped: str | None = None
    failure: str | None = None

    @property
    def title(self) -> str:
        return f"{self.name} ({self.location})" if self.location else self.name

    def conclude(self, measurements: Sequence[Measurement], rounds: Sequence[Rounds]) -> None:
        """Record the model's times, then its baseline's if it has one, and what they show."""
        self.model = measurements[0]
        if len(measurements) > 1:
            self.dense, self.speedup = measurements[1], stats.speedup(*rounds)
        drift = max(map(stats.drift, rounds), key=abs)
        if abs(drift) > stats.DRIFT_LIMIT:
            self.warnings.append(
                f"Latency drifted by {drift:+.0%} during the run. Let the device cool and idle."
            )

    def note_conditions(self, result: Result) -> None:
        self.conditions = result.conditions
        self.warnings += result.warnings + (result.conditions.warnings if result.conditions else [])


class Results(BaseModel):
    format_version: int = RESULTS_VERSION
    comparisons: list[Comparison]
