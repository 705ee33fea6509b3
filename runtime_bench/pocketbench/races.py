"""Reads back the race that a demo app shares. Apps keep raw times; the statistics are made here."""

from math import inf
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, model_validator

from pocketbench.errors import PocketError
from pocketbench.formats import FORMATS
from pocketbench.measure import require_right_numbers
from pocketbench.results import EMULATOR_WARNING, Comparison, Measurement
from pocketbench.stored import read_stored

RACE_VERSION = 1
MAX_BYTES = 50_000_000
IN_APP_WARNING = "Timed inside the app: not pinned, and load time is not a cold start's."

Round = Annotated[list[Annotated[float, Field(gt=0, allow_inf_nan=False)]], Field(min_length=1)]


class Entrant(BaseModel):
    """`error` is None where it is infinite, which JSON cannot hold."""

    path: str
    file_bytes: int
    error: float | None = None
    tolerance: float
    load_us: float
    first_run_us: float
    rounds_us: list[Round] = Field(min_length=2)


class Race(BaseModel):
    """`entrants` are the model, then its dense baseline if it has one."""

    format: str
    accelerator: str | None = None
    runtime_version: str | None = None
    entrants: list[Entrant] = Field(max_length=2)
    failure: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> "Race":
        if self.format not in FORMATS:
            raise ValueError(f"unknown format {self.format!r}")
        if not self.failure and len({len(entry.rounds_us) for entry in self.entrants}) != 1:
            raise ValueError("its entrants are missing, or ran unequal numbers of rounds")
        return self


class SharedRaces(BaseModel):
    kind: Literal["pocketrank race"]
    format_version: int
    name: str
    device: str
    emulated: bool
    throttled: bool
    threads: int | None = None
    races: list[Race]


def _comparison(shared: SharedRaces, race: Race) -> Comparison:
    comparison = Comparison(
        name=shared.name,
        device=f"{'emulator: ' * shared.emulated}{shared.device}",
        threads=shared.threads,
        **race.model_dump(exclude={"entrants"}),
    )
    if race.failure:
        return comparison
    try:
        for entry in race.entrants:
            error = inf if entry.error is None else entry.error
            require_right_numbers(entry.path, error, entry.tolerance)
    except PocketError as refusal:
        comparison.failure = str(refusal)
        return comparison
    comparison.conclude(
        [
            Measurement.from_rounds(entry.rounds_us, peak_memory_bytes=None, **entry.model_dump())
            for entry in race.entrants
        ],
        [entry.rounds_us for entry in race.entrants],
    )
    comparison.warnings.append(EMULATOR_WARNING if shared.emulated else IN_APP_WARNING)
    if shared.throttled:
        comparison.warnings.append("The phone reported that it was hot or saving power.")
    return comparison


def read_races(path: Path) -> list[Comparison]:
    advice = "Share it from the demo app again, or give a bundle's folder."
    if path.stat().st_size > MAX_BYTES:
        raise PocketError(f"{path} is over {MAX_BYTES // 10**6} MB, so it is no race. {advice}")
    shared = read_stored(path, SharedRaces, RACE_VERSION, "a shared race", advice)
    return [_comparison(shared, race) for race in shared.races]
