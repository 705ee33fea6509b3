"""int8 files on the XNNPACK provider of ONNX Runtime's Android library, loaded under glibc."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

import pocketrank
from gpu_and_swift import unpacked
from pocketbench.accuracy import relative_error
from pocketbench.manifest import read_manifest
from pocketbench.subjects import subjects_in
from pocketrank.nn import CPConv2d, TuckerConv2d
from tools import run

SOURCES = Path(__file__).parent / "xnnpack"


@pytest.fixture(scope="module")
def on_xnnpack(tmp_path_factory):
    """Gives a file's output, and how many of its convs each provider ran."""
    package, folder = unpacked("onnxruntime"), tmp_path_factory.mktemp("xnnpack")
    library = Path(shutil.copy(package / "jni/x86_64/libonnxruntime.so", folder))
    # Its symbols ask for bionic's versions. Version 1 stands for any.
    run(
        "objcopy", "--dump-section", f".gnu.version={folder / 'versions'}", library, folder / "copy"
    )
    versions = (folder / "versions").read_bytes()
    library.write_bytes(library.read_bytes().replace(versions, b"\1\0" * (len(versions) // 2), 1))
    run("gcc", "-shared", "-fPIC", SOURCES / "bionic.c", "-o", folder / "bionic.so")
    for name in ("c", "m", "dl", "log", "android"):
        (folder / f"lib{name}.so").symlink_to("bionic.so")
    run(
        *("g++", f"-I{package / 'headers'}", SOURCES / "run_onnx.cpp", library),
        *("-Wl,--allow-shlib-undefined", "-o", folder / "run_onnx"),
    )

    def call(model, input_file):
        environment = {"LD_LIBRARY_PATH": folder, "ORT_DISABLE_TELEMETRY": "1"}
        run(
            folder / "run_onnx",
            model,
            input_file,
            folder / "output",
            folder / "profile",
            env=environment,
        )
        (profile,) = folder.glob("profile*")
        nodes = [event["args"] for event in json.loads(profile.read_text())]
        profile.unlink()
        convs = [node["provider"] for node in nodes if "Conv" in node.get("op_name", "")]
        return np.fromfile(folder / "output", np.float32), Counter(convs)

    return call


def export(out, *inserted, **options):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), BasicBlock(32, 32)),
        *inserted,
        *(CPConv2d(32, 32, 3, 32, padding=1), nn.ReLU6(), TuckerConv2d(32, 32, 3, 16)),
    )
    example = [torch.randn(1, 16, 16, 16)]
    return pocketrank.export(
        model.eval(), example, out, ["onnx"], max_drop=100, tune=False, prefer="size", **options
    )


# With a softmax inside, as in attention, a model gets dynamic int8.
@pytest.mark.parametrize(("inserted", "mode"), [([], "Static"), ([nn.Softmax(1)], "Dynamic")])
def test_the_provider_runs_every_conv_of_the_files_that_bench_picks(
    on_xnnpack, tmp_path, inserted, mode
):
    samples = [torch.randn(1, 16, 16, 16) for _ in range(16)]
    bundle = export(tmp_path, *inserted, precision="int8", calibration=samples)
    assert bundle.manifest.file("onnx").notes[0].startswith(mode)
    (subject,) = subjects_in([bundle.path], "xnnpack")
    for contender in (subject.model, subject.dense):
        output, convs = on_xnnpack(contender.path, contender.inputs[0].path)
        assert set(convs) == {"XnnpackExecutionProvider"} and convs.total() >= 5
        outputs = [output.reshape(contender.expected[0].shape)]
        assert relative_error(outputs, contender.expected, contender.scales) <= contender.tolerance


def test_the_second_form_is_needed_and_goes_with_its_bundle(on_xnnpack, tmp_path):
    bundle = export(tmp_path, precision="int8", calibration=[*torch.randn(32, 1, 16, 16, 16)])
    file, fed = bundle.manifest.file("onnx"), bundle.path / bundle.manifest.inputs[0].path
    assert subjects_in([bundle.path])[0].model.path == bundle.path / file.path
    (plain, convs), (signed, _) = (
        on_xnnpack(bundle.path / f.path, fed) for f in (file, file.xnnpack)
    )
    assert convs["CPUExecutionProvider"] >= 5
    assert relative_error([signed], [plain]) < 0.01
    export(tmp_path)
    assert read_manifest(tmp_path).file("onnx").xnnpack is None
    assert not list(tmp_path.rglob("*xnnpack*"))
