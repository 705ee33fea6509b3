"""Waits for a phone to cool before it is timed."""

import time
from collections.abc import Callable

from pocketbench.android.hardware import Sensors
from pocketbench.progress import Progress
from pocketbench.table import celsius_text

COOL_CELSIUS = 35.0
POLL_SECONDS = 5
PLATEAU_SECONDS = 60
MAX_WAIT_SECONDS = 300
MARGIN_CELSIUS = 1.0


class Cooler:
    """A phone that is charging or in a warm room never gets cool. Its plateau then has to do."""

    def __init__(self, read: Callable[[], Sensors], progress: Progress) -> None:
        self._read, self._progress = read, progress
        self._accepted_celsius, self._accepted_status = COOL_CELSIUS, 0

    def _too_hot(self, now: Sensors) -> bool:
        return (now.celsius or 0) > self._accepted_celsius or (
            (now.thermal_status or 0) > self._accepted_status
        )

    def wait(self) -> Sensors:
        now = self._read()
        lowest, waited, last_drop = now.celsius or 0, 0, 0
        while self._too_hot(now):
            if waited >= MAX_WAIT_SECONDS or waited - last_drop >= PLATEAU_SECONDS:
                self._accepted_celsius = max(COOL_CELSIUS, (now.celsius or 0) + MARGIN_CELSIUS)
                self._accepted_status = now.thermal_status or 0
                break
            self._progress(f"Waiting for the phone to cool ({celsius_text(now.celsius)})")
            time.sleep(POLL_SECONDS)
            waited += POLL_SECONDS
            now = self._read()
            if (now.celsius or 0) < lowest:
                lowest, last_drop = now.celsius or 0, waited
        return now


def heat_warnings(before: Sensors, after: Sensors) -> list[str]:
    warnings = []
    if (before.celsius or 0) > COOL_CELSIUS:
        warnings.append(
            f"The phone was still at {celsius_text(before.celsius)} when timing began. "
            "A cool one may be faster."
        )
    if status := max(before.thermal_status or 0, after.thermal_status or 0):
        warnings.append(f"Android reported throttling (thermal status {status}).")
    return warnings
