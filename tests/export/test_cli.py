"""The commands, from a model in a file to a bench table."""

import csv
import json
import os
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import pocketbench
from pocketrank import PocketError
from pocketrank.cli import cli

MODEL = """
import torch
from pocketrank.nn import TTLinear

def build():
    return torch.nn.Sequential(TTLinear((8, 8, 8), (8, 8, 8), 2), torch.nn.ReLU())
"""


def in_process(*arguments):
    result = CliRunner().invoke(cli, ["--verbose", *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.stdout


def as_command(*arguments, python_options=()):
    command = [sys.executable, *python_options, "-m", "pocketrank", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "my model.py"
    path.write_text(MODEL)
    return f"{path}:build"


@pytest.fixture(scope="module")
def bundle(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("out") / "[red]a b"
    result = as_command("export", source, "--input", "1x512", "--out", out, "--to", "litert,onnx")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("verified") == 4 and "[red]a b" in result.stdout
    steps = ("Loading", "Tracing", "Tuning", "Converting")
    assert all(line.startswith(steps) for line in result.stderr.splitlines())
    return out


def test_inspect_shows_a_model_and_a_bundle(source, bundle):
    for arguments in ([source, "--input", "1x512"], [bundle]):
        status, text = in_process("inspect", *arguments, "--steps")
        assert status == 0
        assert "0: TT linear, 1x512 -> 1x512, ranks 2,2, 512 weights" in text
        assert "linear with" in text and "262.1k" in text


def test_bench_prints_a_table_and_json(bundle):
    status, text = in_process("bench", bundle)
    assert status == 0 and text.count("95% interval") == 2
    printed = json.loads(in_process("bench", bundle / "model.onnx", "--json", "--threads", 2)[1])
    assert printed["comparisons"][0]["threads"] == 2
    assert printed["comparisons"][0]["speedup"] is None


def test_the_api_reports_every_figure(bundle):
    for comparison in pocketbench.run([bundle])["comparisons"]:
        speedup = comparison["speedup"]
        assert 0 < speedup["low"] <= speedup["ratio"] <= speedup["high"]
        for side in (comparison["model"], comparison["dense"]):
            assert 0 < side["median_us"] <= side["p90_us"] and side["error"] < 1e-4
            assert min(side["load_us"], side["first_run_us"], side["peak_memory_bytes"]) > 0
        assert comparison["dense"]["file_bytes"] > 512 * 512 * 4


def test_a_broken_file_fails_alone(bundle, tmp_path):
    (tmp_path / "broken.tflite").write_bytes(b"not a model")
    shutil.copy(bundle / "model.tflite", tmp_path)
    status, text = in_process(
        "bench", tmp_path / "broken.tflite", tmp_path / "model.tflite", "--json"
    )
    broken, sound = json.loads(text)["comparisons"]
    assert status == 1 and "does not run" in broken["failure"] and sound["model"]


def test_an_error_is_one_line_without_a_traceback(tmp_path):
    result = as_command("bench", tmp_path / "nothing")
    assert result.returncode == 1
    assert result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1
    assert "Traceback" in as_command("bench", tmp_path / "nothing", "--verbose").stderr


def test_help_does_not_load_torch():
    result = as_command("export", "--help", python_options=["-X", "importtime"])
    assert "--dynamic-batch" in result.stdout
    assert (
        "typer" in result.stderr and "torch" not in result.stderr and "numpy" not in result.stderr
    )


def test_the_report_and_the_csv_keep_names_as_text(bundle, tmp_path):
    hostile = tmp_path / "=1+1<script>$x$.onnx"
    shutil.copy(bundle / "model.onnx", hostile)
    page, sheet = tmp_path / "new/report.html", tmp_path / "results.csv"
    assert in_process("bench", bundle, hostile, "--report", page, "--csv", sheet)[0] == 0
    html = page.read_text()
    assert "<script>" not in html and "&lt;script&gt;" in html
    assert "TT linear" in html and html.count('src="data:') == html.count("<img") == 2
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert [row["role"] for row in rows] == ["model", "dense", "model", "dense", "model"]
    assert rows[-1]["name"].startswith("'=") and float(rows[0]["speedup_ratio"]) > 0


@pytest.mark.parametrize(("earlier_time", "status"), [(0.01, 3), (100, 0)])
def test_compare_gates_on_a_slowdown(earlier_time, status, bundle, tmp_path):
    results = pocketbench.run(bundle / "model.onnx")
    times = results["comparisons"][0]["model"]
    times["round_medians_us"] = [time * earlier_time for time in times["round_medians_us"]]
    (tmp_path / "old.json").write_text(json.dumps(results))
    arguments = ["--compare", tmp_path / "old.json"]
    assert in_process("bench", bundle / "model.onnx", *arguments)[0] == status
    if status:
        with pytest.raises(PocketError, match="nothing was compared"):
            in_process("bench", bundle / "model.tflite", *arguments)


@pytest.mark.parametrize(
    ("typed", "offered"), [("comp", "compress"), ("export --dyn", "--dynamic-batch")]
)
def test_shell_completion(typed, offered):
    words = f"pocketrank {typed}"
    request = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    environment = os.environ | request | {"_POCKETRANK_COMPLETE": "complete_bash"}
    answer = subprocess.check_output(
        [sys.executable, "-m", "pocketrank"], env=environment, text=True
    )
    assert answer.split() == [offered]


def test_bench_warns_when_other_programs_keep_the_cores_busy(bundle):
    spin = [sys.executable, "-c", "while True: pass"]
    rivals = [subprocess.Popen(spin) for _ in range(os.cpu_count())]
    try:
        comparison = pocketbench.run(bundle)["comparisons"][-1]
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    assert any("busy" in warning for warning in comparison["warnings"])
