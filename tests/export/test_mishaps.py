"""What goes wrong around the real command costs a short message, and never an earlier bundle."""

import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from pocketbench.manifest import read_manifest

MODELS = """
import torch

def plain():
    return torch.nn.Linear(64, 4096)

class Branching(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x

class Exotic(torch.nn.Module):
    def forward(self, x):
        return torch.special.bessel_j0(x)
"""


def command(folder, model="plain", shape="1x64", to="onnx"):
    arguments = ["export", f"{folder}/models.py:{model}", "--input", shape, "--to", to]
    return [sys.executable, "-m", "pocketrank", *arguments, "--out", f"{folder}/out"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.glob("out/**/*") if path.is_file()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mishaps")
    (folder / "models.py").write_text(MODELS)
    subprocess.run(command(folder), check=True)
    return folder


def small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


@pytest.mark.parametrize(
    ("options", "prepare", "message"),
    [
        ({"shape": "1x65"}, None, "[1, 65] float32"),
        ({"shape": "1x64:int64"}, None, "[1, 64] int64"),
        ({"model": "Branching"}, None, "models.py:9"),
        ({"model": "Exotic"}, None, "bessel_j0"),
        ({}, small_disk, "Cannot write"),
    ],
)
@pytest.mark.slow
def test_a_failure_is_short_and_keeps_the_old_bundle(folder, options, prepare, message):
    before = snapshot(folder)
    result = subprocess.run(
        command(folder, **options), capture_output=True, text=True, preexec_fn=prepare
    )
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr and len(result.stderr) < 900
    assert snapshot(folder) == before
    assert not list(folder.glob(".out*"))


@pytest.mark.parametrize(
    ("step", "signal_number", "status"),
    [
        ("Tracing", signal.SIGINT, 130),
        ("Converting", signal.SIGINT, 130),
        ("Converting", signal.SIGTERM, 143),
        ("Converting", signal.SIGKILL, -9),
    ],
)
@pytest.mark.slow
def test_a_signal_keeps_the_old_bundle_and_leaves_no_process(folder, step, signal_number, status):
    before = snapshot(folder)
    with psutil.Popen(
        command(folder, to="litert"),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        next(line for line in process.stderr if line.startswith(step))
        children = process.children(recursive=True)
        process.send_signal(signal_number)
        # After Ctrl-C inside an `exec`, Python ends by that signal, which a shell shows as 130.
        assert process.wait(60) in (status, -2 if status == 130 else status)
        assert "Traceback" not in process.stderr.read()
    alive = psutil.wait_procs(children, 30)[1]
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert snapshot(folder) == before
    if signal_number == signal.SIGKILL:
        subprocess.run(command(folder), check=True)
    assert not list(folder.glob(".out*"))


@pytest.mark.slow
def test_an_export_leaves_nothing_in_the_temporary_folder(folder, tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    subprocess.run(command(tmp_path, to="coreml,onnx"), check=True, env=environment)
    assert len(read_manifest(tmp_path / "out").files) == 2
    assert not [path for path in scratch.rglob("*") if path.is_file()]
