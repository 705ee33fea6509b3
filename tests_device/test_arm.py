"""Right numbers from the runtimes' real Arm kernels, under qemu. Its times mean nothing."""

from pathlib import Path

import pytest
import torch

import pocketrank
from pocketbench.accuracy import relative_error
from pocketbench.host import host_runner
from pocketbench.protocol import JOB_FILE, RESULT_FILE, Job, ModelTask, Result, TensorFile
from tools import REPOSITORY, TOOLS, run

WHEELS = TOOLS / "arm64-wheels"
EXECUTORCH = WHEELS / "executorch"
# How far Arm may be from this machine on the same file. int8 kernels can round a step apart.
PRECISIONS = {"fp32": 1e-4, "int8": 0.02}
# The second has dot-product instructions, so int8 takes other kernels on it.
CPUS = ["cortex-a53", "cortex-a76"]


def on_arm(cpu, *command):
    environment = {
        "PYTHONHOME": str(TOOLS / "arm64/usr"),
        "PYTHONPATH": f"{WHEELS}:{REPOSITORY / 'runtime_bench'}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    qemu = [TOOLS / "backports/usr/bin/qemu-aarch64", "-cpu", cpu, "-L", TOOLS / "arm64"]
    return run(*qemu, *command, env=environment)


@pytest.fixture(scope="module")
def bundles(bundle, model, example, tmp_path_factory):
    out, formats = tmp_path_factory.mktemp("int8"), ["executorch", "litert", "onnx"]
    images = torch.randn(64, *example.shape[1:], generator=torch.Generator().manual_seed(3))
    options = {"baseline": False, "tune": False, "calibration": [images]}
    int8 = pocketrank.export(model, (example,), out, formats, "int8", **options)
    return {"fp32": bundle, "int8": int8}


@pytest.fixture
def unseen(example):
    return torch.randn(example.shape, generator=torch.Generator().manual_seed(2))


@pytest.fixture
def task_for(bundles, unseen, tmp_path):
    tensor = TensorFile.write(unseen.numpy(), tmp_path, "input.bin")
    return lambda precision, name: ModelTask(
        format=name, path=str(bundles[precision].file(name)), input_sets=[[tensor]]
    )


@pytest.fixture
def check(bundles, model, unseen, task_for, tmp_path):
    """Compares outputs with PyTorch's, and more tightly with the same file's on this machine."""

    def compare(outputs, precision, name):
        error = relative_error(outputs, [model(unseen).detach().numpy()])
        assert error < bundles[precision].manifest.file(name).tolerance
        assert (error < 1e-4) == (precision == "fp32")
        (here,) = host_runner().run(Job(models=[task_for(precision, name)]), tmp_path).models
        expected = [output.read(tmp_path) for output in here.output_sets[0]]
        assert relative_error(outputs, expected) < PRECISIONS[precision]

    return compare


@pytest.mark.parametrize("cpu", CPUS)
def test_litert_and_onnx_runtime(task_for, check, cpu, tmp_path):
    files = [(precision, name) for precision in PRECISIONS for name in ("litert", "onnx")]
    (tmp_path / JOB_FILE).write_text(Job(models=[task_for(*f) for f in files]).model_dump_json())
    on_arm(cpu, TOOLS / "arm64/usr/bin/python3.11", "-m", "pocketbench.worker", tmp_path / JOB_FILE)
    models = Result.model_validate_json((tmp_path / RESULT_FILE).read_bytes()).models
    assert [model.error for model in models] == [None] * len(files)
    outputs = [[tensor.read(tmp_path) for tensor in model.output_sets[0]] for model in models]
    for found, file in zip(outputs, files, strict=True):
        check(found, *file)


@pytest.fixture(scope="module")
def run_pte(tmp_path_factory):
    program = tmp_path_factory.mktemp("arm") / "run_pte"
    parts = ("", "_backend_xnnpack", "_kernels_optimized", "_kernels_quantized", "_threadpool")
    run(
        *("aarch64-linux-gnu-g++", "-std=c++17", "-DC10_USING_CUSTOM_GENERATED_MACROS"),
        *("-I", EXECUTORCH / "include"),
        *("-I", EXECUTORCH / "include/executorch/runtime/core/portable_type/c10"),
        *(Path(__file__).parent / "arm/run_pte.cpp", "-o", program),
        # Backends and kernels register themselves, so nothing refers to their libraries.
        *("-L", EXECUTORCH / "lib", f"-Wl,--no-as-needed,-rpath,{EXECUTORCH / 'lib'}"),
        *(f"-lexecutorch{part}" for part in parts),
    )
    return program


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("cpu", CPUS)
def test_executorch(bundle, task_for, check, run_pte, cpu, precision, tmp_path):
    task = task_for(precision, "executorch")
    ((tensor,),) = task.input_sets
    output = bundle.manifest.outputs[0].model_copy(update={"path": "arm.bin"})
    on_arm(cpu, run_pte, task.path, tmp_path / tensor.path, tmp_path / output.path, *tensor.shape)
    check([output.read(tmp_path)], precision, "executorch")
