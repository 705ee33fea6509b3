"""What a benchmark reports. `bench --json` prints these."""

from pydantic import BaseModel, Field

from pocketbench.stats import Speedup

RESULTS_VERSION = 1


class Measurement(BaseModel):
    """`peak_memory_bytes` is what loading and running add to a fresh process."""

    path: str
    file_bytes: int
    load_us: float
    first_run_us: float
    median_us: float
    p90_us: float
    p99_us: float
    peak_memory_bytes: int
    error: float | None
    round_medians_us: list[float]


class Comparison(BaseModel):
    """One model in one runtime on one device, beside its dense baseline if it has one."""

    name: str
    format: str
    device: str
    threads: int
    runtime_version: str | None = None
    model: Measurement | None = None
    dense: Measurement | None = None
    speedup: Speedup | None = None
    warnings: list[str] = Field(default_factory=list)
    skipped: str | None = None
    failure: str | None = None


class Results(BaseModel):
    format_version: int = RESULTS_VERSION
    comparisons: list[Comparison]
