"""One set of tests for both runners: the Python worker, and the Kotlin runner on a JVM."""

import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

from pocketbench.android.process import MAIN_CLASS
from pocketbench.formats import FORMATS
from pocketbench.protocol import (
    JOB_FILE,
    MARKER_FILE,
    RESULT_FILE,
    Job,
    ModelTask,
    Result,
    TensorFile,
)

MODEL = """
<ir_version: 10, opset_import: ["" : 18]>
pick (float[batch, 3] values, int32[2] columns) => (float[batch, 2] picked, bool[batch, 3] above) {
    picked = Gather <axis = 1> (values, columns)
    zero = Constant <value_float = 0.0> ()
    above = Greater (values, zero)
}
"""


@pytest.fixture(params=["python", "kotlin"])
def runner(request, kotlin_runner):
    if request.param == "python":
        return [sys.executable, "-m", "pocketbench.worker"]
    return [*kotlin_runner, MAIN_CLASS]


@pytest.fixture
def task(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "a b;é.onnx")
    return ModelTask(format="onnx", path="a b;é.onnx")


def write(job, folder):
    folder.mkdir(exist_ok=True)
    (folder / JOB_FILE).write_text(job.model_dump_json())
    return folder / JOB_FILE


def result_of(job, folder):
    assert (folder / MARKER_FILE).read_text() == job.id
    return Result.model_validate_json((folder / RESULT_FILE).read_bytes())


@pytest.fixture
def run(runner, tmp_path):
    def run_job(job):
        subprocess.run([*runner, write(job, tmp_path)], check=True, timeout=120)
        return result_of(job, tmp_path)

    return run_job


def test_each_input_set_gets_its_outputs(run, task, tmp_path):
    batches = [np.random.default_rng(rows).normal(size=(rows, 3)) for rows in (1, 4)]
    columns = TensorFile.write(np.array([2, 0], dtype=np.int64), tmp_path, "columns.bin")
    task.input_sets = [
        [TensorFile.write(values, tmp_path, f"{len(values)}.bin"), columns] for values in batches
    ]
    result = run(Job(models=[task]))
    (model,) = result.models
    for values, (picked, above) in zip(batches, model.output_sets, strict=True):
        expected = values[:, [2, 0]].astype(np.float32)
        np.testing.assert_array_equal(picked.read(tmp_path), expected, strict=True)
        np.testing.assert_array_equal(above.read(tmp_path), values > 0, strict=True)
    assert min(model.load_us, model.first_run_us, result.peak_memory_bytes) > 0
    assert model.rounds_us == [] and result.runtime_versions["onnx"].startswith("1.")


def test_rounds_are_capped_and_inputs_are_made_up(run, task):
    job = Job(models=[task, task], threads=2, rounds=3, slot_seconds=60, max_runs_per_slot=7)
    for model in run(job.model_copy(update={"warmup_seconds": 0.01})).models:
        assert np.shape(model.rounds_us) == (3, 7) and np.min(model.rounds_us) > 0
        assert model.output_sets == []


def test_a_filled_slot_runs_to_its_end(run, task, tmp_path):
    job = Job(models=[task], rounds=1, slot_seconds=1.5, max_runs_per_slot=1, fill_slots=True)
    assert np.shape(run(job).models[0].rounds_us) == (1, 1)
    started, ended = ((tmp_path / name).stat().st_mtime for name in (JOB_FILE, MARKER_FILE))
    assert ended - started >= 1.5


def test_a_bad_model_costs_only_itself(run, task, tmp_path):
    (tmp_path / "junk.onnx").write_text("junk")
    short = TensorFile.write(np.zeros(2, np.float32), tmp_path, "short.bin")
    cut = short.model_copy(update={"shape": [1, 3]})
    changes = [
        {"path": "junk.onnx"},
        {"path": "missing.onnx"},
        {"accelerator": "abacus"},
        {"input_sets": [[short]]},
        {"input_sets": [[cut, short]]},
        {},
    ]
    *bad, good = run(Job(models=[task.model_copy(update=c) for c in changes], rounds=2)).models
    assert all(model.error and not model.rounds_us for model in bad)
    assert "abacus" in bad[2].error
    assert good.error is None and np.shape(good.rounds_us) == (2, 1)


@pytest.mark.parametrize(
    ("name", "accelerator"),
    [("litert", None), ("litert", "gpu"), ("onnx", None), ("onnx", "xnnpack")],
)
def test_the_kotlin_runner_on_its_own_android_libraries(
    runner_build, with_android_libraries, bundle, tmp_path, name, accelerator
):
    (port,), (output,) = bundle.manifest.inputs, bundle.manifest.outputs
    inputs = [TensorFile.write(port.read(bundle.path), tmp_path, "input.bin")]
    task = ModelTask(format=name, path=str(bundle.file(name)), accelerator=accelerator)
    job = Job(models=[task.model_copy(update={"input_sets": [inputs]}), task], rounds=2)
    # By this property, ONNX Runtime's classes know to load their library as on a phone.
    java = [*runner_build.java(), "-Djava.vendor=The Android Project"]
    command = ["unshare", "--net", *java, MAIN_CLASS, write(job, tmp_path)]
    subprocess.run(command, check=True, timeout=300, env=with_android_libraries)
    result = result_of(job, tmp_path)
    assert [(model.error, len(model.rounds_us)) for model in result.models] == [(None, 2)] * 2
    assert result.runtime_versions == {name: FORMATS[name].runtime_version()}
    found = result.models[0].output_sets[0][0].read(tmp_path)
    np.testing.assert_allclose(found, output.read(bundle.path), atol=1e-5, strict=True)


def test_a_runtime_that_does_not_start_gives_its_cause(kotlin_runner, task, tmp_path):
    """ONNX Runtime fails here as its class is initialized, and LiteRT when it is first called."""
    job = Job(models=[task, task, task.model_copy(update={"format": "litert"})])
    nowhere = f"-Donnxruntime.native.path={tmp_path}"
    command = [*kotlin_runner, nowhere, MAIN_CLASS, write(job, tmp_path)]
    subprocess.run(command, check=True, timeout=120)
    first, again, litert = (model.error for model in result_of(job, tmp_path).models)
    assert first == again and f"not found at {tmp_path}/libonnxruntime.so" in first
    assert "litert runtime did not start" in litert and "java.library.path" in litert
    assert "Initializer" not in first + litert


def test_a_newer_protocol_is_refused(runner, task, tmp_path):
    job_file = write(Job(protocol=2, models=[task]), tmp_path)
    done = subprocess.run([*runner, job_file], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "speaks protocol 1, the job 2" in done.stderr
    assert not (tmp_path / MARKER_FILE).exists()


def test_jobs_on_standard_input_are_answered_in_turn(runner, task, tmp_path):
    task.path = str(tmp_path / task.path)
    jobs = {tmp_path / f"job {n}": Job(models=[task], rounds=n) for n in (1, 2)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(runner, text=True, **pipes) as process:
        for folder, job in jobs.items():
            print(write(job, folder), file=process.stdin, flush=True)
            assert process.stdout.readline() == "done\n"
            assert len(result_of(job, folder).models[0].rounds_us) == job.rounds
        assert process.communicate(timeout=120) == ("", None) and process.returncode == 0
