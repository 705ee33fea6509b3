"""Reading back what the demo apps share."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

import pocketbench
from pocketbench.bench import Extras, benchmark
from pocketbench.errors import PocketError
from pocketbench.results import Sustained
from pocketbench.table import print_results


def entrant(rounds, **changes):
    fields = {"path": "model.mlpackage", "file_bytes": 9, "error": 1e-6, "tolerance": 1e-4}
    return fields | {"load_us": 50, "first_run_us": 20, "rounds_us": rounds} | changes


def version_1(*entrants, **changes):
    """Every later release must open this."""
    race = {"format": "coreml", "accelerator": "[bold]CPU", "entrants": entrants}
    fields = {"kind": "pocketrank race", "format_version": 1, "name": "net", "device": "iPhone16,1"}
    return fields | {"emulated": False, "throttled": False, "races": [race]} | changes


@pytest.fixture
def save(tmp_path):
    def write(fields):
        (tmp_path / "race.json").write_text(json.dumps(fields))
        return tmp_path / "race.json"

    return write


def printed(results):
    console = Console(file=io.StringIO(), width=160)
    print_results(results, console)
    return console.file.getvalue()


ROUNDS = st.lists(st.lists(st.floats(1, 1e6), min_size=1, max_size=4), min_size=2, max_size=6)


@given(rounds=ROUNDS, factor=st.floats(0.1, 10))
def test_the_speedup_is_worked_out_from_the_raw_times(save, rounds, factor):
    dense = [[time * factor for time in runs] for runs in rounds]
    (entry,) = pocketbench.run(save(version_1(entrant(rounds), entrant(dense))))["comparisons"]
    assert entry["speedup"]["ratio"] == pytest.approx(factor)
    assert entry["model"]["peak_memory_bytes"] is None


def test_the_table(save):
    results = benchmark(
        save(version_1(entrant([[10], [10]]), entrant([[20], [20]]), throttled=True))
    )
    results.comparisons[0].model.sustained = Sustained(
        window_seconds=2, window_medians_us=[10, 12, 15], slowdown=0.5, conditions=None
    )
    text = printed(results)
    assert "Core ML ([bold]CPU): faster than dense, 2.00x" in text
    assert "p99" in text and "hot or saving power" in text
    assert "sustained: 10 µs at 2 s, 12 µs at 4 s, 15 µs at 6 s; latency +50%" in text


@pytest.mark.parametrize("error", [0.5, None, float("nan")])
def test_wrong_numbers_get_no_speedup(save, error):
    text = printed(
        benchmark(save(version_1(entrant([[1], [1]], error=error), entrant([[2], [2]]))))
    )
    assert "wrong numbers" in text and "2.00x" not in text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (version_1(format_version=2), "format version 2.*Upgrade"),
        (version_1(), "damaged"),
        (version_1(entrant([[1], [0]])), "damaged .races.0.entrants.0.rounds_us"),
        (version_1(entrant([[1]] * 2), entrant([[1]] * 3)), "unequal"),
        ({"kind": "pocketrank bundle"}, "give a bundle's folder"),
        ([], "not a shared race"),
    ],
)
def test_a_bad_file(save, fields, message):
    with pytest.raises(PocketError, match=message):
        benchmark(save(fields))


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        (Extras(accelerator="gpu"), "Add --device"),
        (Extras(accelerator="abacus"), "gpu and xnnpack"),
        (Extras(sustained_seconds=1e6), "1500 seconds"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(extras, message):
    with pytest.raises(PocketError, match=message):
        benchmark("missing", extras=extras)
