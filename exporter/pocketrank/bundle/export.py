"""`pocketrank.export`: a model in, a verified bundle out."""

import os
from collections.abc import Iterable
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

import torch
from torch import nn

from pocketbench.errors import PocketError
from pocketbench.manifest import MANIFEST_FILE, Failure, ImageClassifier, Manifest, ModelFile, Role
from pocketbench.progress import Progress
from pocketbench.runners import open_runner
from pocketrank.backends import processes, select_backends
from pocketrank.backends.base import Target
from pocketrank.bundle.baseline import dense_baseline, unpruned
from pocketrank.bundle.drafts import FileOrder, model_path
from pocketrank.bundle.folder import staged
from pocketrank.bundle.privacy import without_local_paths
from pocketrank.bundle.records import layer_records, record_pruning, write_inputs, write_outputs
from pocketrank.bundle.schedule import make_files
from pocketrank.capture.program import capture
from pocketrank.data.dataset import Batch
from pocketrank.data.options import Column, ReadOptions, TextColumns
from pocketrank.data.reader import Data
from pocketrank.data.samples import real_samples
from pocketrank.exclusive import exclusive
from pocketrank.graph.reference import Inputs, Model
from pocketrank.lowering.interface import Interface
from pocketrank.memory import require_bytes_within_limit
from pocketrank.plan.search import Preference
from pocketrank.quantize.samples import MOST_SAMPLES, require_samples
from pocketrank.quantize.schemes import SCHEMES, Precision
from pocketrank.tasks import output_tasks
from pocketrank.tune.choose import choose_plans, dense_plans
from pocketrank.tune.timer import Timer
from pocketrank.verify.cases import REAL_CASES, make_cases
from pocketrank.version import __version__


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


def _write_manifest(manifest: Manifest, bundle: Path) -> None:
    stored = manifest.model_copy(deep=True)
    for failure in stored.failures:
        failure.reason = without_local_paths(failure.reason)
    (bundle / MANIFEST_FILE).write_text(stored.model_dump_json(indent=1), encoding="utf-8")


@exclusive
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
    text_column: TextColumns | None = None,
    label_column: Column | None = None,
    max_drop: float = 1.0,
    task: str | None = None,
    channels_last: bool = False,
    tune: bool = True,
    device: str | None = None,
    image_classifier: ImageClassifier | None = None,
    progress: Progress = lambda _: None,
) -> Bundle:
    """Lower the model's factorized layers, convert it, verify each file and write a bundle.

    `to` defaults to every installed format. `baseline` may be a dense model to compare against.
    `calibration` holds real inputs, which files are checked on and int8 needs: a path, or a
    sequence or DataLoader of batches. `max_drop` is the points of top-1 that int8 may cost.
    If some formats fail, the others are written and `PartialExport` is raised.
    """
    require_choice("precision", precision, Precision)
    require_choice("prefer", prefer, Preference)
    if not 0 <= max_drop <= 100:
        raise PocketError(f"The allowed drop must be from 0 to 100 points, not {max_drop:g}.")
    scheme = SCHEMES[precision]
    if scheme.needs_samples and calibration is None:
        require_samples([])
    backends, notes = select_backends(to)
    out, log, interface = Path(out), processes.new_log(), Interface(channels_last)
    with staged(out, [model_path(backend, "model") for backend in backends]) as draft:
        warming = processes.warm_up(backends, log)
        progress("Tracing the model")
        program = capture(model, inputs, dynamic_batch=dynamic_batch)
        require_bytes_within_limit(program.stored_bytes)  # Tracing can find more constants.
        output_tasks(program.trace.module, task)  # Refuses an unknown name before the slow work.
        samples = list[Batch]()
        if calibration is not None:
            progress("Reading the calibration data")
            samples = real_samples(
                calibration,
                program.reference,
                most=MOST_SAMPLES if scheme.needs_samples else 8 * REAL_CASES,
                options=ReadOptions(None, text_column, label_column),
                say=progress,
            )
        if scheme.needs_samples:
            require_samples(samples)
        cases = make_cases(program, samples)
        whole = unpruned(program, program.reference.module) if program.is_pruned else program
        dense = dense_baseline(program, whole, cases, baseline, notes)

        progress("Loading the converters")
        wait(warming)  # Nothing else may run while candidates are timed.
        choices, failures = {}, []
        with open_runner(device, progress=progress) as runner:
            for backend in backends:
                name, costs = backend.name, backend.costs
                timer = Timer(backend, runner, log) if tune and runner.supports(name) else None
                try:
                    choices[name] = choose_plans(program, costs, prefer, timer, progress)
                except PocketError as error:
                    failures.append(Failure(format=name, role="model", reason=str(error)))

        order = partial(
            FileOrder, interface=interface, samples=samples, max_drop=max_drop, task=task
        )
        orders = []
        for backend in (backend for backend in backends if backend.name in choices):
            plans = {layer: choice.plan for layer, choice in choices[backend.name].items()}
            orders.append(order(Target(backend, scheme), "model", program, plans, cases))
            if dense:
                plans = dense_plans(dense[0], backend.costs)
                orders.append(order(Target(backend, scheme), "dense", dense[0], plans, dense[1]))
        outcomes = make_files(orders, draft, log, progress)
        failures += [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        lost = [f"{fail.format}: {fail.reason}" for fail in failures if fail.role == "model"]
        if len(lost) == len(backends):
            raise PocketError("\n".join(lost))

        versions = {"pocketrank": __version__, "torch": str(torch.__version__)}
        for backend in backends:
            versions |= backend.versions()
        manifest = Manifest(
            name=out.resolve().name,
            precision=precision,
            prefer=prefer,
            inputs=write_inputs(draft, program, cases, interface),
            outputs=write_outputs(draft, "output", cases, interface),
            files=[outcome for outcome in outcomes if isinstance(outcome, ModelFile)],
            failures=failures,
            layers=layer_records(program, choices),
            image_classifier=image_classifier,
            versions=versions,
            notes=notes,
        )
        if program.is_pruned:
            record_pruning(manifest, program, whole, draft)
        if dense and dense[1] is not cases:
            manifest.dense_outputs = write_outputs(draft, "dense_output", dense[1], interface)
        _write_manifest(manifest, draft)
    if lost:
        written = ",".join(file.format for file in manifest.files if file.role == "model")
        lost.append(f"The other formats were written. To ask for those alone, add --to {written}.")
        raise PartialExport("\n".join(lost), Bundle(out, manifest))
    return Bundle(out, manifest)
