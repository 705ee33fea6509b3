"""Compares a benchmark with an earlier one, so that a user's CI can stop a slowdown."""

from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from pathlib import Path

import numpy as np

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


def _likeness(one: Comparison, other: Comparison) -> tuple[int, bool]:
    """Decides between namesakes: by how their paths end, then by the phone's serial."""
    paths = [Path(entry.model.path).parts[::-1] for entry in (one, other) if entry.model]
    return sum(takewhile(bool, map(eq, *paths))), one.serial == other.serial


def _closest(entry: Comparison, candidates: list[Comparison]) -> Comparison | None:
    """None if there is no namesake, or if two fit equally well."""
    namesakes = [other for other in candidates if other.model and _key(other) == _key(entry)]
    best = max((_likeness(entry, other) for other in namesakes), default=None)
    closest = [other for other in namesakes if _likeness(entry, other) == best]
    return closest[0] if len(closest) == 1 else None


def changes(old: Results, new: Results) -> tuple[list[Change], list[str]]:
    """Also the titles of the new runs that no earlier run clearly matches."""
    found, unmatched = [], []
    for entry in new.comparisons:
        if entry.model:
            title = f"{entry.title} in {runtime_title(entry)} on {entry.device}"
            before = _closest(entry, old.comparisons)
            if before and before.model and _closest(before, new.comparisons) is entry:
                found.append(_change(title, before.model, entry.model))
            else:
                unmatched.append(title)
    return found, unmatched
