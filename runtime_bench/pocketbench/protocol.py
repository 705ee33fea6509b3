"""The job protocol: a job file in; a result file, output tensors and a completion marker out.

A runner is handed the path of `job.json`. Paths in a job are absolute or relative to its folder.
The runner writes its outputs and `result.json` there, and last of all `done`, holding the job's id.
Started without a path, it reads one per line of standard input, and answers each with a line.
"""

from pathlib import Path
from typing import Any, Protocol, Self
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

PROTOCOL_VERSION = 1
JOB_FILE = "job.json"
RESULT_FILE = "result.json"
MARKER_FILE = "done"

Array = NDArray[Any]


class TensorFile(BaseModel):
    """Raw little-endian values in row-major order."""

    path: str
    shape: list[int]
    dtype: str

    @classmethod
    def write(cls, array: Array, folder: Path, path: str) -> Self:
        array.tofile(folder / path)
        return cls(path=path, shape=list(array.shape), dtype=array.dtype.name)

    def read(self, folder: Path) -> Array:
        return np.fromfile(folder / self.path, dtype=self.dtype).reshape(self.shape)


class ModelTask(BaseModel):
    """One model to load. It runs once on each input set, and is timed on the last.

    With no input set, the runner makes one from the shapes that the model declares.
    With no accelerator, it uses the runtime's default, which is the CPU for all but Core ML.
    """

    format: str
    path: str
    accelerator: str | None = None
    input_sets: list[list[TensorFile]] = Field(default_factory=list)


class Job(BaseModel):
    """In each round every model runs once untimed, then timed for `slot_seconds`.

    Odd rounds take the models in reverse, so that drift favours none of them. Before the first,
    the models take turns for `warmup_seconds`. A slot ends early at `max_runs_per_slot`, unless
    `fill_slots` keeps the model running, unrecorded.
    """

    protocol: int = PROTOCOL_VERSION
    id: str = Field(default_factory=lambda: uuid4().hex)
    models: list[ModelTask]
    threads: int = 1
    rounds: int = 0
    slot_seconds: float = 0.0
    max_runs_per_slot: int = 500
    pause_seconds: float = 0.0
    warmup_seconds: float = 0.0
    fill_slots: bool = False


class ModelResult(BaseModel):
    error: str | None = None
    load_us: float = 0.0
    first_run_us: float = 0.0
    rounds_us: list[list[float]] = Field(default_factory=list)
    output_sets: list[list[TensorFile]] = Field(default_factory=list)


class Conditions(BaseModel):
    """The state of a phone around a timed job. The host adds it; what it cannot read is None."""

    affinity: str
    start_celsius: float | None
    end_celsius: float | None
    warnings: list[str] = Field(default_factory=list)


class Result(BaseModel):
    """`peak_memory_bytes` is the growth of the runner's resident memory during the job."""

    models: list[ModelResult]
    runtime_versions: dict[str, str]
    peak_memory_bytes: int
    conditions: Conditions | None = None
    warnings: list[str] = Field(default_factory=list)


class Runner(Protocol):
    """Somewhere that jobs run: this machine, or a phone."""

    @property
    def name(self) -> str:
        """The hardware, in words. It keys the timing cache and is recorded in results."""

    def supports(self, format_name: str) -> bool: ...

    def run(self, job: Job, folder: Path, *, fresh_process: bool = False) -> Result:
        """Run `job`, whose paths are relative to `folder`, and leave its outputs in `folder`."""
