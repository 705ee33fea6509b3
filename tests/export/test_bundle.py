"""A bundle is verified, written whole, and never costs the user anything they had."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch import nn

import pocketrank
from checks import assert_close, assert_matches
from models import Function, tltorch_conv, tltorch_linear, torchtt_linear
from pocketbench.manifest import read_manifest
from pocketrank.backends import BACKENDS, processes
from pocketrank.bundle import files, schedule
from pocketrank.bundle.folder import staged
from pocketrank.tune.timer import Timer

X = torch.ones(2, 64)


@pytest.fixture
def model():
    return tltorch_linear((8, 8), (8, 8), 2)


def quick_export(model, out, to="onnx", inputs=(X,), **options):
    return pocketrank.export(model, inputs, out, to, **{"tune": False, "baseline": False} | options)


def snapshot(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_file_that_is_right_on_the_example_alone_is_discarded(tmp_path):
    class Frozen(nn.Module):
        def forward(self, x):
            return x * 2 + (1 if torch.compiler.is_exporting() else x)

    with pytest.raises(pocketrank.PocketError, match="differs from that of its own trace"):
        quick_export(Frozen(), tmp_path / "bundle", ["onnx", "coreml"])
    assert not any(tmp_path.iterdir())


def coreml_that_loads_by(load):
    backend = replace(BACKENDS["coreml"])
    vars(backend)["load"] = load
    return backend


def test_a_crashing_converter_loses_only_its_own_format(model, tmp_path, monkeypatch):
    monkeypatch.setitem(BACKENDS, "coreml", coreml_that_loads_by(os.abort))
    with pytest.raises(pocketrank.PartialExport, match="coreml: The converter crashed") as caught:
        quick_export(model, tmp_path, ["coreml", "onnx"])
    manifest = read_manifest(caught.value.bundle.path)
    assert [file.format for file in manifest.files] == ["onnx"]
    assert [failure.format for failure in manifest.failures] == ["coreml"]
    assert not (tmp_path / "model.mlpackage").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_in_one_converter_keeps_the_old_bundle(model, tmp_path, monkeypatch):
    before = snapshot(quick_export(model, tmp_path).path)
    write_to_full_disk = partial(Path("/dev/full").write_text, "x")
    monkeypatch.setitem(BACKENDS, "coreml", coreml_that_loads_by(write_to_full_disk))
    with pytest.raises(pocketrank.PocketError, match=r"Cannot write .*No space left"):
        quick_export(nn.ReLU(), tmp_path, ["coreml", "onnx"])
    assert snapshot(tmp_path) == before


def test_a_folder_that_is_not_a_bundle_is_left_alone(model, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my web app"}')
    before = snapshot(tmp_path)
    with pytest.raises(pocketrank.PocketError, match="not a bundle"):
        quick_export(model, tmp_path)
    assert snapshot(tmp_path) == before


def test_exporting_again_replaces_the_models_and_keeps_the_users_files(model, tmp_path):
    quick_export(model, tmp_path, baseline=True)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "reference/photo.jpg").write_text("mine too")
    quick_export(model, tmp_path, "litert")
    assert set(map(str, snapshot(tmp_path))) == {
        *("manifest.json", "model.tflite", "notes.txt"),
        *("reference/input_0.bin", "reference/output_0.bin", "reference/photo.jpg"),
        "reference/output_0_scales.bin",
    }


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_export_leaves_the_old_bundle(failure, model, tmp_path, monkeypatch):
    quick_export(model, tmp_path / "bundle")
    before = snapshot(tmp_path)

    def fail(*_):
        raise failure

    monkeypatch.setattr(files, "lower_program", fail)
    with pytest.raises((KeyboardInterrupt, pocketrank.PocketError)):
        quick_export(model, tmp_path / "bundle")
    assert snapshot(tmp_path) == before


def test_two_exports_to_one_folder(model, tmp_path):
    with staged(tmp_path / "bundle"), pytest.raises(pocketrank.PocketError, match="Another export"):
        quick_export(model, tmp_path / "bundle")


def test_untuned_exports_are_identical_and_hold_no_local_path(model, tmp_path):
    formats = ["executorch", "litert", "onnx"]
    first, second = (snapshot(quick_export(model, tmp_path / n / "b", formats).path) for n in "12")
    assert first == second
    for content in first.values():
        assert b"site-packages" not in content and os.fsencode(Path.cwd()) not in content


def test_timings_are_cached(model, tmp_path, monkeypatch):
    monkeypatch.setattr("pocketbench.host.BUSY_SHARE", float("inf"))  # Other tests run meanwhile.
    first = quick_export(model, tmp_path, tune=True).manifest.layers
    monkeypatch.setattr(Timer, "_measure", None)
    assert quick_export(model, tmp_path, tune=True).manifest.layers == first


def test_a_huge_baseline_is_skipped_with_a_note(tmp_path):
    model, x = torchtt_linear((16,) * 4, (8,) * 4, 3), torch.randn(1, 16, 16, 16, 16)
    manifest = quick_export(model, tmp_path, inputs=(x,), baseline=True).manifest
    assert manifest.file("onnx", "dense") is None
    assert "1,024 MiB" in manifest.notes[0]


def test_another_model_as_the_baseline_has_its_own_answers(model, tmp_path):
    dense = nn.Linear(64, 64)
    manifest = quick_export(model, tmp_path, baseline=dense).manifest
    x = torch.from_numpy(manifest.inputs[0].read(tmp_path))
    assert_close(torch.from_numpy(manifest.dense_outputs[0].read(tmp_path)), dense(x))
    assert_close(torch.from_numpy(manifest.outputs[0].read(tmp_path)), model(x))


def test_several_inputs_and_outputs_keep_their_order(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.layer = nn.Embedding(50, 16), tltorch_linear((4, 4), (4, 4), 2)

        def forward(self, z, ids, a):
            shared = self.layer(self.layer(z).relu() + self.table(ids))
            return [shared + k * a for k in range(11)]  # Sorted by name, 10 would precede 2.

    def inputs():
        return torch.randn(3, 16), torch.randint(50, (3,)), torch.randn(3, 16)

    model = Model()
    assert_matches(quick_export(model, tmp_path, None, inputs()), model, inputs())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": ["tensorrt"]}, "no format 'tensorrt'"),
        ({"precision": "fp8"}, "precision must be one of"),
        ({"inputs": (torch.ones(2, 63),)}, r"does not run on inputs of \[2, 63\] float32"),
        ({"inputs": ()}, "at least one example"),
    ],
)
def test_bad_arguments(options, message, model, tmp_path):
    with pytest.raises(pocketrank.PocketError, match=message):
        quick_export(model, tmp_path / "bundle", **options)
    assert not any(tmp_path.iterdir())


def test_a_model_with_a_fixed_batch_refuses_a_dynamic_one(tmp_path):
    model = Function(lambda x, w: x.reshape(2, 64) @ w, (64, 4))
    with pytest.raises(pocketrank.PocketError, match="cannot have a dynamic batch"):
        quick_export(model, tmp_path, dynamic_batch=True)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda fields, _: fields.update(format_version=99), "Upgrade pocketrank"),
        (lambda fields, _: fields["files"][0].update(path="../model.onnx"), "outside the bundle"),
        (lambda fields, _: fields.pop("inputs"), "damaged"),
        (lambda _, folder: os.truncate(folder / "model.onnx", 100), "cut short"),
        (lambda _, folder: (folder / "model.onnx").unlink(), "missing"),
    ],
)
def test_a_damaged_bundle_is_named(edit, message, model, tmp_path):
    quick_export(model, tmp_path)
    fields = json.loads((tmp_path / "manifest.json").read_text())
    edit(fields, tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps(fields))
    with pytest.raises(pocketrank.PocketError, match=message):
        read_manifest(tmp_path)


OLD_RUNTIME = """
import sys, numpy
from tflite_runtime.interpreter import Interpreter
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], numpy.load(sys.argv[2]))
interpreter.invoke()
numpy.save(sys.argv[2], interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
"""


@pytest.mark.skipif(
    sys.platform != "linux" or sys.version_info[:2] != (3, 11),
    reason="tflite-runtime 2.14 has wheels for Linux and Python up to 3.11 only",
)
def test_a_tflite_file_runs_in_tflite_runtime_2_14(tmp_path):
    conv, head = (
        tltorch_conv(3, 8, (3, 3), 4, "cp", padding=1),
        tltorch_linear((8, 6, 6), (4, 4, 4), 3),
    )
    model, x = nn.Sequential(conv, nn.ReLU(), nn.Flatten(), head), torch.randn(1, 3, 6, 6)
    path = quick_export(model, tmp_path / "bundle", "litert", (x,)).file("litert")
    uv, python = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "old/bin/python"
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "old"], check=True)
    packages = ["tflite-runtime==2.14.0", "numpy<2"]
    subprocess.run([*uv, "pip", "install", "--python", python, *packages], check=True)
    np.save(tmp_path / "values.npy", x.numpy())
    subprocess.run([python, "-c", OLD_RUNTIME, path, tmp_path / "values.npy"], check=True)
    assert_close(torch.from_numpy(np.load(tmp_path / "values.npy")), model(x))


def test_litert_says_why_it_cannot_have_a_dynamic_batch(tmp_path):
    model = Function(lambda x: x * torch.arange(x.shape[0])[:, None].float())
    with pytest.raises(pocketrank.PartialExport, match="LiteRT cannot keep a dynamic batch"):
        quick_export(model, tmp_path, ["litert", "onnx"], dynamic_batch=True)


def test_when_memory_is_short_one_converter_runs_at_a_time(model, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "MEMORY_BUDGET", 0)
    monkeypatch.setattr(schedule, "LARGE_MODEL_BYTES", 0)
    monkeypatch.setattr(processes, "_lane_of", {"onnx": 0, "coreml": 1})
    running = []

    def count(step):
        if step.startswith("Converting"):
            commands = [" ".join(child.cmdline()) for child in psutil.Process().children()]
            running.append(sum(processes.__name__ in command for command in commands))

    bundle = quick_export(model, tmp_path, "onnx,coreml", progress=count)
    assert running == [1, 0]
    assert_matches(bundle, model, [X], ["onnx", "coreml"])


@pytest.mark.parametrize("name", list(BACKENDS))
def test_a_model_may_return_its_input_and_one_tensor_twice(name, tmp_path):
    class Echo(nn.Module):
        def forward(self, x):
            doubled = x * 2
            return x, doubled, doubled

    assert_matches(quick_export(Echo(), tmp_path, name), Echo(), [torch.randn(2, 64)], [name])
