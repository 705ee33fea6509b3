"""`pocketrank.export`: a model in, a verified bundle out."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import torch
from torch import nn

from pocketbench.errors import PocketError
from pocketbench.manifest import MANIFEST_FILE, Failure, ImageClassifier, Manifest, ModelFile, Role
from pocketbench.runners import open_runner
from pocketrank.backends import processes
from pocketrank.backends.base import Backend, Precision
from pocketrank.backends.selection import select_backends
from pocketrank.bundle.cases import Case, make_cases, real_cases
from pocketrank.bundle.files import FileOrder, make_file, output_names
from pocketrank.bundle.folder import staged
from pocketrank.bundle.records import layer_records, write_ports
from pocketrank.capture.program import Program, capture
from pocketrank.capture.reference import Arguments, Inputs, Model
from pocketrank.capture.regions import Layer
from pocketrank.data.dataset import Batch
from pocketrank.data.reader import Data
from pocketrank.int8.samples import int8_samples
from pocketrank.lowering.interface import Interface
from pocketrank.plan.search import Preference
from pocketrank.tune.choose import Choice, choose_plans, dense_plans
from pocketrank.tune.timer import Timer
from pocketrank.version import __version__

Progress = Callable[[str], object]

MAX_BASELINE_BYTES = 512 * 2**20
# ONNX and TFLite files address their contents with 31 bits.
MAX_MODEL_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Bundle(os.PathLike[str]):
    """A folder of model files. It can stand wherever a path can."""

    path: Path
    manifest: Manifest

    def __fspath__(self) -> str:
        return str(self.path)

    def file(self, format_name: str, role: Role = "model") -> Path:
        entry = self.manifest.file(format_name, role)
        if entry is None:
            raise PocketError(f"{self.path} has no {format_name} file for the {role}.")
        return self.path / entry.path


class PartialExport(PocketError):
    """Some formats failed. `bundle` holds the others, and lists the failures."""

    def __init__(self, message: str, bundle: Bundle) -> None:
        super().__init__(message)
        self.bundle = bundle


def require_choice(name: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise PocketError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}.")


def _stored_bytes(program: Program) -> int:
    return sum(tensor.nbytes for tensor in program.trace.module.buffers())


def _baseline(
    program: Program, cases: list[Case], baseline: bool | nn.Module, notes: list[str]
) -> tuple[Program, list[Case]] | None:
    if isinstance(baseline, nn.Module):
        inputs = Arguments(*program.reference.arguments(program.reference.example))
        program = capture(baseline, inputs, dynamic_batch=any(program.trace.batched))
        cases = [Case(case.inputs, program.reference(case.inputs)) for case in cases]
    elif not baseline:
        return None
    elif not program.factorized_layers:
        notes.append("No factorized layer was found, so the model is its own dense baseline.")
        return None
    growth = sum(layer.spec.dense_weights - layer.spec.weights for layer in program.layers)
    size = _stored_bytes(program) + 4 * growth
    if size > MAX_BASELINE_BYTES:
        notes.append(
            f"The dense baseline was skipped: it would take {size / 2**20:,.0f} MiB, "
            f"and the limit is {MAX_BASELINE_BYTES // 2**20} MiB."
        )
        return None
    return program, cases


def _plan(
    program: Program, backend: Backend, prefer: Preference, timer: Timer | None, progress: Progress
) -> dict[Layer, Choice]:
    def announce(layer: Layer) -> None:
        progress(f"{'Tuning' if timer else 'Planning'} {layer.name} for {backend.format.title}")

    return choose_plans(program, backend.target, prefer, timer, announce)


def _make_files(
    orders: list[FileOrder], draft: Path, log: Path, progress: Progress
) -> list[ModelFile | Failure]:
    def attempt(order: FileOrder) -> ModelFile | Failure:
        progress(f"Converting and checking {order.relative_path}")
        try:
            return make_file(order, draft, log)
        except PocketError as error:
            return Failure(format=order.backend.name, role=order.role, reason=str(error))

    lanes = {processes.lane_of(order.backend): ThreadPoolExecutor(1) for order in orders}
    futures = [lanes[processes.lane_of(order.backend)].submit(attempt, order) for order in orders]
    try:
        return [future.result() for future in futures]
    except BaseException:
        for future in futures:
            future.cancel()
        processes.stop_processes()
        raise
    finally:
        for lane in lanes.values():
            lane.shutdown()


def export(
    model: Model,
    inputs: Inputs,
    out: str | os.PathLike[str],
    to: str | Iterable[str] | None = None,
    precision: Precision = "fp32",
    prefer: Preference = "balanced",
    baseline: bool | nn.Module = True,
    dynamic_batch: bool = False,
    *,
    calibration: Data | None = None,
    channels_last: bool = False,
    tune: bool = True,
    device: str | None = None,
    image_classifier: ImageClassifier | None = None,
    progress: Progress = lambda _: None,
) -> Bundle:
    """Lower the model's factorized layers, convert it, verify each file and write a bundle.

    `to` defaults to every installed format. `baseline` may be a dense model to compare against.
    `calibration` holds real inputs for int8: a path, or a sequence or DataLoader of batches.
    If some formats fail, the others are written and `PartialExport` is raised.
    """
    require_choice("precision", precision, Precision)
    require_choice("prefer", prefer, Preference)
    backends, notes = select_backends(to)
    out, log, interface = Path(out), processes.new_log(), Interface(channels_last)
    with staged(out) as draft:
        warming = processes.warm_up(backends, log)
        progress("Tracing the model")
        program = capture(model, inputs, dynamic_batch=dynamic_batch)
        if _stored_bytes(program) > MAX_MODEL_BYTES:
            raise PocketError("The model's weights exceed the limit of 2 GiB. Compress it first.")
        cases, samples = make_cases(program), list[Batch]()
        if precision == "int8" and calibration is not None:
            progress("Reading the calibration data")
            samples, checks = int8_samples(calibration, program.reference, notes)
            cases = real_cases(program, checks)
        dense = _baseline(program, cases, baseline, notes)

        progress("Loading the converters")
        wait(warming)  # Nothing else may run while candidates are timed.
        choices: dict[str, dict[Layer, Choice]] = {}
        outcomes: list[ModelFile | Failure] = []
        orders = []
        with open_runner(device) as runner:
            for backend in backends:
                timer = (
                    Timer(backend, runner, log) if tune and runner.supports(backend.name) else None
                )
                try:
                    choices[backend.name] = chosen = _plan(
                        program, backend, prefer, timer, progress
                    )
                except PocketError as error:
                    outcomes.append(Failure(format=backend.name, role="model", reason=str(error)))
                    continue
                plans = {layer: choice.plan for layer, choice in chosen.items()}
                orders.append(
                    FileOrder(
                        backend, "model", program, plans, cases, interface, precision, samples
                    )
                )
                if dense:
                    plans = dense_plans(dense[0], backend.target)
                    orders.append(
                        FileOrder(
                            backend,
                            "dense",
                            dense[0],
                            plans,
                            dense[1],
                            interface,
                            precision,
                            samples,
                        )
                    )
        outcomes += _make_files(orders, draft, log, progress)

        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        lost = [failure for failure in failures if failure.role == "model"]
        problem = "\n".join(f"{failure.format}: {failure.reason}" for failure in lost)
        if len(lost) == len(backends):
            raise PocketError(problem)
        example, varied = cases[0], cases[1:]
        named_inputs = dict(zip(program.trace.input_names, example.inputs, strict=True))
        named_outputs = dict(zip(output_names(example), example.outputs, strict=True))
        batched_outputs = [
            len({case.outputs[place].shape for case in varied}) > 1
            for place in range(len(example.outputs))
        ]
        manifest = Manifest(
            name=out.resolve().name,
            precision=precision,
            prefer=prefer,
            inputs=write_ports(draft, "input", named_inputs, program.trace.batched, interface),
            outputs=write_ports(draft, "output", named_outputs, batched_outputs, interface),
            files=[outcome for outcome in outcomes if isinstance(outcome, ModelFile)],
            failures=failures,
            layers=layer_records(program, choices),
            image_classifier=image_classifier,
            versions={"pocketrank": __version__, "torch": str(torch.__version__)}
            | {
                name: version
                for backend in backends
                for name, version in backend.versions().items()
            },
            notes=notes,
        )
        (draft / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    if lost:
        raise PartialExport(problem, Bundle(out, manifest))
    return Bundle(out, manifest)
