"""Compares a benchmark with an earlier one, so that a user's CI can stop a slowdown."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pocketbench.errors import PocketError
from pocketbench.results import RESULTS_VERSION, Comparison, Measurement, Results
from pocketbench.stored import read_stored
from pocketbench.table import duration_text, runtime_title

# Two runs differ by more than the rounds within one do, so a smaller change proves nothing.
TOLERANCE = 0.05


@dataclass(frozen=True)
class Change:
    """`low` and `high` bound the new latency over the old, at 95%."""

    title: str
    old_us: float
    new_us: float
    low: float
    high: float

    @property
    def is_slowdown(self) -> bool:
        return self.low > 1 + TOLERANCE

    def __str__(self) -> str:
        return (
            f"{self.title}: {duration_text(self.old_us)} before, {duration_text(self.new_us)} now "
            f"({self.low - 1:+.1%} to {self.high - 1:+.1%}){': slower' * self.is_slowdown}"
        )


def read_results(path: Path) -> Results:
    return read_stored(path, Results, RESULTS_VERSION, "a benchmark", "Save one with bench --json.")


def _key(entry: Comparison) -> tuple[object, ...]:
    return entry.name, entry.format, entry.device, entry.threads, entry.accelerator


def _change(title: str, old: Measurement, new: Measurement) -> Change:
    from scipy.stats import ttest_ind

    logs = [np.log(side.round_medians_us) for side in (new, old)]
    low, high = np.exp(ttest_ind(*logs, equal_var=False).confidence_interval())
    return Change(title, old.median_us, new.median_us, float(low), float(high))


def changes(old: Results, new: Results) -> list[Change]:
    earlier = {_key(entry): entry.model for entry in old.comparisons}
    found = [
        _change(f"{entry.name} in {runtime_title(entry)} on {entry.device}", before, entry.model)
        for entry in new.comparisons
        if entry.model and (before := earlier.get(_key(entry)))
    ]
    if not found:
        raise PocketError(
            "The earlier results have no run with the same name, format, device and threads, so "
            "nothing was compared. Save them again from the same bundle folder on this device."
        )
    return found
