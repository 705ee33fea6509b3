"""`bench` among namesakes, on a busy computer, and when it is killed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from time import sleep

import psutil
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from pocketbench.host import HostRunner
from pocketbench.protocol import Job, ModelTask
from pocketbench.regression import changes, read_results
from pocketbench.results import Results
from pocketrank.cli import cli

V1 = Path(__file__).parents[1] / "stored/v1"
SPEEDS = {"a": 1, "b": 10, "c": 100}


def results(folders, root=""):
    template, entries = read_results(V1 / "results.json").comparisons[0], []
    for folder in folders:
        entry = template.model_copy(deep=True, update={"location": folder})
        entry.model.path = f"{root}{folder}/net/model.onnx"
        entry.model.round_medians_us = [SPEEDS[folder] * (1 + step / 1e3) for step in range(9)]
        entries.append(entry)
    return Results(comparisons=entries)


@given(
    st.lists(st.sampled_from("abc"), unique=True, min_size=2),
    st.lists(st.sampled_from("abc"), unique=True, min_size=1),
    st.sampled_from(["", "/work/"]),
)
def test_namesakes_are_compared_with_their_own_earlier_runs(old, new, root):
    found, unmatched = changes(results(old, root), results(new))
    assert (len(found), len(unmatched)) == (len({*new} & {*old}), len({*new} - {*old}))
    assert all(change.low < 1 < change.high for change in found)


def test_namesakes_are_shown_apart_and_one_without_a_match_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "ab":
        shutil.copytree(V1 / "bundle", f"{folder}/net")
    old = json.loads(CliRunner().invoke(cli, ["bench", "a/net", "--json"]).stdout)
    times = old["comparisons"][0]["model"]
    times["round_medians_us"] = [100 * time for time in times["round_medians_us"]]
    Path("old.json").write_text(json.dumps(old))
    Path("b/net/compression.json").write_text("The user's own.")
    arguments = ["bench", "a/net", "b/net", "--compare", "old.json", "--report", "page.html"]
    result = CliRunner().invoke(cli, arguments)
    assert result.exit_code == 1
    assert "(b/net)" in str(result.exception) and "(a/net)" not in str(result.exception)
    assert "(a/net) on" in result.stdout and "(b/net) on" in result.stdout
    assert Path("page.html").read_text().count("The goal of") == 1


def test_even_a_short_job_notices_a_busy_computer(tmp_path):
    task = ModelTask(format="onnx", path=str(V1 / "bundle/model.onnx"))
    runner = HostRunner()
    runner.run(Job(models=[task], rounds=0), tmp_path)
    spin = [sys.executable, "-c", "while True: pass"]
    rivals = [subprocess.Popen(spin) for _ in range(os.cpu_count())]
    try:
        for _ in range(2):
            job = Job(models=[task], rounds=1, slot_seconds=0.001, warmup_seconds=0)
            assert "busy" in runner.run(job, tmp_path).warnings[0]
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


def is_sustaining(scratch):
    try:
        return any('"fill_slots":true' in job.read_text() for job in scratch.rglob("job.json"))
    except OSError:
        return False


def test_a_killed_run_ends_its_worker_and_the_next_clears_up(tmp_path):
    (tmp_path / "pocketrank-mine").mkdir()
    command = [sys.executable, "-m", "pocketrank", "bench", V1 / "bundle/model.onnx"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with psutil.Popen([*command, "--sustained", "600"], env=environment) as process:
        try:
            while process.poll() is None and not is_sustaining(tmp_path):
                sleep(0.05)
            subprocess.run(command, env=environment, check=True)
            assert is_sustaining(tmp_path)  # A run that lives keeps its folder.
            workers = process.children()
        finally:
            process.kill()
    assert all(w.status() == psutil.STATUS_ZOMBIE for w in psutil.wait_procs(workers, 5)[1])
    subprocess.run(command, env=environment, check=True)
    assert workers and [path.name for path in tmp_path.glob("pocket*")] == ["pocketrank-mine"]
