"""The Python runner: `python -m pocketbench.worker JOB_FILE`.

Without an argument it reads job paths from standard input, and answers each with one line.
It then stops as soon as standard input closes.
"""

import gc
import os
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import psutil

from pocketbench.engines import InputSpec, engine_class
from pocketbench.formats import FORMATS
from pocketbench.orphans import requests
from pocketbench.protocol import (
    MARKER_FILE,
    PROTOCOL_VERSION,
    RESULT_FILE,
    Array,
    Job,
    ModelResult,
    ModelTask,
    Result,
    TensorFile,
)

Inference = Callable[[], object]


def _made_up_input(spec: InputSpec) -> Array:
    shape, dtype = spec
    if np.dtype(dtype).kind == "f":
        return np.random.default_rng(0).random(shape, dtype=np.float32)
    return np.zeros(shape, dtype=dtype)  # Zero is a valid index into any table.


def _load_and_run(
    task: ModelTask, threads: int, folder: Path, label: str, result: ModelResult
) -> Inference:
    if task.accelerator:
        raise ValueError(f"This runner has no accelerator named {task.accelerator}.")
    load = engine_class(task.format)
    started = perf_counter()
    engine = load(folder / task.path, threads)
    result.load_us = (perf_counter() - started) * 1e6
    specs = engine.input_specs()
    input_sets = [[tensor.read(folder) for tensor in files] for files in task.input_sets]
    for number, inputs in enumerate(input_sets or [[_made_up_input(spec) for spec in specs]]):
        typed = [array.astype(dtype) for array, (_, dtype) in zip(inputs, specs, strict=True)]
        infer = engine.bind(typed)
        started = perf_counter()
        outputs = infer()
        if number == 0:
            result.first_run_us = (perf_counter() - started) * 1e6
        if input_sets:
            result.output_sets.append(
                [
                    TensorFile.write(np.asarray(output), folder, f"{label}_{number}_{place}.bin")
                    for place, output in enumerate(outputs)
                ]
            )
    return infer


def _time_slot(infer: Inference, job: Job) -> list[float]:
    if job.pause_seconds:
        sleep(job.pause_seconds)
    infer()
    runs: list[float] = []
    deadline = perf_counter() + job.slot_seconds
    while True:
        started = perf_counter()
        infer()
        ended = perf_counter()
        runs.append(round((ended - started) * 1e6, 3))
        if ended >= deadline or len(runs) >= job.max_runs_per_slot:
            break
    while job.fill_slots and perf_counter() < deadline:
        infer()
    return runs


def _peak_resident_bytes() -> int:
    if sys.platform == "linux":
        # getrusage would report the parent's peak, which survives exec.
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def run_job(job_file: Path) -> None:
    folder = job_file.parent
    job = Job.model_validate_json(job_file.read_bytes())
    if job.protocol != PROTOCOL_VERSION:
        sys.exit(f"This runner speaks protocol {PROTOCOL_VERSION}, the job {job.protocol}.")
    versions = {task.format: FORMATS[task.format].runtime_version() for task in job.models}
    for format_name in versions:
        engine_class(format_name)
    resident_before = psutil.Process().memory_info().rss

    results = [ModelResult() for _ in job.models]
    loaded: list[tuple[Inference, ModelResult]] = []
    for number, (task, result) in enumerate(zip(job.models, results, strict=True)):
        try:
            infer = _load_and_run(task, job.threads, folder, f"output_{number}", result)
            loaded.append((infer, result))
        except Exception as error:
            result.error = str(error).strip() or type(error).__name__

    warm_at = perf_counter() + job.warmup_seconds
    while loaded and perf_counter() < warm_at:
        for infer, _ in loaded:
            infer()

    gc.disable()
    for round_number in range(job.rounds):
        for infer, result in reversed(loaded) if round_number % 2 else loaded:
            result.rounds_us.append(_time_slot(infer, job))
    gc.enable()

    growth = max(0, _peak_resident_bytes() - resident_before)
    outcome = Result(models=results, runtime_versions=versions, peak_memory_bytes=growth)
    (folder / RESULT_FILE).write_text(outcome.model_dump_json(), encoding="utf-8")
    (folder / MARKER_FILE).write_text(job.id)


def main() -> None:
    if len(sys.argv) > 1:
        run_job(Path(sys.argv[1]))
        return
    # Runtimes print to standard output, which would be mistaken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in requests(os.fdopen(0, "rb", buffering=0).readline):
        run_job(Path(os.fsdecode(line.removesuffix(b"\n"))))
        print("done", file=answers, flush=True)


if __name__ == "__main__":
    main()
