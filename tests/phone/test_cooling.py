from itertools import chain, count, repeat

import pytest

from pocketbench.android import cooling
from pocketbench.android.hardware import Sensors


def sensors(celsius, status=0):
    return Sensors(battery_percent=80, celsius=celsius, thermal_status=status)


@pytest.fixture
def naps(monkeypatch):
    taken = []
    monkeypatch.setattr(cooling.time, "sleep", taken.append)
    return taken


def cooler(readings):
    return cooling.Cooler(iter(readings).__next__, lambda _: None)


@pytest.mark.parametrize("celsius", [None, 35.0])
def test_a_cool_or_unreadable_phone_starts_at_once(naps, celsius):
    assert cooler([sensors(celsius)]).wait().celsius == celsius
    assert not naps


def test_throttling_is_waited_out_though_the_battery_is_cool(naps):
    assert cooler([sensors(30, 2), sensors(30, 1), sensors(30, 0)]).wait().thermal_status == 0
    assert len(naps) == 2


def test_a_plateau_is_waited_for_only_once_and_is_flagged(naps):
    charging = cooler(chain([sensors(39.0)], repeat(sensors(38.0))))
    first, second = charging.wait(), charging.wait()
    assert sum(naps) == cooling.POLL_SECONDS + cooling.PLATEAU_SECONDS
    assert "38.0 °C" in cooling.heat_warnings(first, second)[0]


def test_the_wait_has_a_limit(naps):
    cooler(sensors(60 - step / 10) for step in count()).wait()
    assert sum(naps) == cooling.MAX_WAIT_SECONDS


def test_throttling_during_a_run_is_flagged():
    assert "thermal status 3" in cooling.heat_warnings(sensors(30), sensors(34, 3))[0]
