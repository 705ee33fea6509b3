"""`pocketrank.compress` gives a module; `compress_to_bundle` adds the files and the report."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from pocketbench.errors import PocketError
from pocketbench.manifest import ImageClassifier, sha256
from pocketbench.progress import Progress
from pocketbench.runners import open_runner
from pocketbench.scratch import temporary_folder
from pocketrank.backends import backend_named, select_backends
from pocketrank.backends.base import Target
from pocketrank.bundle.export import Bundle, PartialExport, export, require_choice
from pocketrank.bundle.folder import MODULE_FILE, PAGE_FILE, REPORT_FILE, staged
from pocketrank.compression.calibration import AMPLE_SAMPLES, Calibration, working_copy
from pocketrank.compression.fit.augment import are_photos
from pocketrank.compression.goal import Goal
from pocketrank.compression.pipeline import Compression
from pocketrank.compression.report.build import build_report
from pocketrank.compression.report.page import write_report
from pocketrank.compression.report.schema import Report
from pocketrank.compression.search.chooser import Settings
from pocketrank.data.arrays import has_splits
from pocketrank.data.binding import Binding
from pocketrank.data.class_order import require_fitting_order
from pocketrank.data.dataset import Batch, Dataset
from pocketrank.data.options import NO_OPTIONS, Column, Labels, ReadOptions, TextColumns
from pocketrank.data.reader import Data, read_data
from pocketrank.data.summary import Summary
from pocketrank.exclusive import exclusive
from pocketrank.graph.reference import Inputs
from pocketrank.models.saving import save
from pocketrank.quantize.samples import LEAST_SAMPLES
from pocketrank.quantize.schemes import SCHEMES, Precision


def settings_for(
    goal: Goal,
    target: str = "litert",
    precision: Precision = "fp32",
    distill_seconds: float | None = None,
    device: str | None = None,
    task: str | None = None,
) -> Settings:
    require_choice("precision", precision, Precision)
    if distill_seconds is not None and not 0 <= distill_seconds <= 7 * 24 * 3600:
        raise PocketError(f"Distillation can last from 0 s to a week, not {distill_seconds:g} s.")
    backend = backend_named(target)
    backend.versions()
    with open_runner(device) as runner:
        if not (runner.supports(backend.name) and backend.has("probe")):
            raise PocketError(
                f"Layers cannot be timed in {backend.format.title} here. Choose another --target; "
                f"--to {backend.name} still writes the file."
            )
    return Settings(goal, Target(backend, SCHEMES[precision]), distill_seconds, device, task)


def _start(
    model: nn.Module,
    calibration: Data | None,
    options: ReadOptions,
    inputs: Inputs | None,
    weights_only: bool,
    settings: Settings,
    scratch: Path,
    say: Progress,
) -> Compression:
    if (calibration is None) != weights_only:
        raise PocketError(
            "Give calibration data or ask for weights-only fitting, not both."
            if weights_only
            else "Compression needs calibration data: a few hundred unlabelled inputs like the "
            "real ones (--calibration). Fitting the weights alone usually ruins the model; if you "
            "will fine-tune it afterwards, ask for that with --weights-only."
        )
    if weights_only and settings.target.scheme.needs_samples:
        raise PocketError(
            "int8 needs real samples, and weights-only fitting has none. Compress in fp32, "
            "fine-tune, then export with --precision int8 and --calibration."
        )
    example = Binding.of_model(model, inputs).example
    if calibration is None:
        if example is None or settings.goal.max_drop:
            raise PocketError(
                "Weights-only fitting needs an example input (--input), and cannot estimate a drop."
            )
        run = Compression(model, None, example, settings, scratch, say)
        run.notes.append("Only the weights were fitted. Expect a large loss until you fine-tune.")
        return run
    say("Reading the calibration data")
    data = read_data(calibration, model, example, options=options, say=say)
    samples = data.sample()
    if settings.target.scheme.needs_samples and len(samples[0]) < 2 * LEAST_SAMPLES:
        raise PocketError(
            f"Compression to int8 needs at least {2 * LEAST_SAMPLES} calibration samples, not "
            f"{len(samples[0])}. Give more with --calibration, or compress in fp32."
        )
    split = Calibration.split(model, samples, are_photos(samples, data, model))
    first = tuple(part[:1].clone() for part in split.fitted)
    run = Compression(model, split, first, settings, scratch, say)
    run.notes += data.notes
    if example and len(example[0]) > 1:
        run.notes.append("Ranks were timed, and files written, for one sample at a time.")
    if len(samples[0]) < data.size:
        run.notes.append(f"{len(samples[0])} of {data.size} calibration samples were used.")
    if data.size < AMPLE_SAMPLES:
        run.notes.append(
            f"{data.size} calibration samples are few; {AMPLE_SAMPLES} or more fit better."
        )
    return run


@contextmanager
def _working(progress: Progress | None) -> Iterator[tuple[Path, Progress]]:
    """A scratch folder and a voice. The caller's random state is left as it was."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        folder = stack.enter_context(temporary_folder())
        yield folder, progress or partial(print, file=sys.stderr)


@exclusive
def compress(
    model: nn.Module,
    calibration: Data | None = None,
    speedup: float | None = None,
    target: str = "litert",
    *,
    size_ratio: float | None = None,
    max_drop: float | None = None,
    precision: Precision = "fp32",
    inputs: Inputs | None = None,
    labels: Labels | None = None,
    text_column: TextColumns | None = None,
    label_column: Column | None = None,
    task: str | None = None,
    weights_only: bool = False,
    distill_seconds: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> nn.Module:
    """A factorized copy of `model` that meets one goal, by default a speed-up of 2.

    `calibration` is a sequence or DataLoader of batches, or a path. The result is a float module
    with ranks chosen for `precision` in the `target` runtime; export it with the same.
    Raises `GoalOutOfReach` if no ranks meet the goal. The same call resumes an interrupted one.
    """
    if speedup is None and size_ratio is None and max_drop is None:
        speedup = 2.0
    goal = Goal(speedup, size_ratio, max_drop)
    settings = settings_for(goal, target, precision, distill_seconds, device, task)
    options = ReadOptions(labels, text_column, label_column)
    with _working(progress) as (scratch, say):
        model = working_copy(model)
        run = _start(model, calibration, options, inputs, weights_only, settings, scratch, say)
        compressed = run.run()
        for note in run.notes:
            say(note)
    run.checkpoint.discard()
    return compressed


@dataclass(frozen=True)
class Compressed:
    model: nn.Module
    bundle: Bundle
    report: Report


def _require_apart(*sources: Data | None) -> None:
    paths = sorted(Path(path).resolve() for path in sources if isinstance(path, str | os.PathLike))
    if len(paths) == 2 and paths[1].is_relative_to(paths[0]) and not has_splits(paths[0]):
        raise PocketError("Accuracy on calibration data flatters. Give --eval other samples.")


def _evaluation(run: Compression, data: Data, example: Batch, options: ReadOptions) -> Dataset:
    """Read before the slow work starts, so that a mistake in it costs no time."""
    scores = run.graph.outputs(run.graph.dense, run.batches[0])[0]
    if run.graph.tasks[0].answers(scores) is None:
        raise PocketError(
            "--eval measures top-1, so it needs a model that returns class scores. "
            "Say --task classifier if this one does."
        )
    dataset = read_data(
        data, run.bench.dense, example, scores.shape[1], options=options, say=run.say
    )
    shapes = [[part.shape for part in batch] for batch in (dataset.read([0]), example)]
    if shapes[0] != shapes[1]:
        raise PocketError(f"Evaluation samples have shapes {shapes[0]}, not {shapes[1]}.")
    require_fitting_order(dataset, lambda batch: tree_leaves(run.bench.dense(*batch))[0])
    run.notes += dataset.notes
    return dataset


@exclusive
def compress_to_bundle(
    model: nn.Module,
    calibration: Data | None,
    out: str | os.PathLike[str],
    settings: Settings,
    *,
    evaluation: Data | None = None,
    options: ReadOptions = NO_OPTIONS,
    to: str | Iterable[str] | None = None,
    inputs: Inputs | None = None,
    weights_only: bool = False,
    source: str | None = None,
    image_classifier: ImageClassifier | None = None,
    progress: Progress | None = None,
) -> Compressed:
    """What `pocketrank compress` does with the model that it has loaded, and so need not copy.

    The target's format is always among those written.
    """
    began, out = time.monotonic(), Path(out)
    formats = [settings.target.backend.name, *(b.name for b in select_backends(to)[0])]
    _require_apart(calibration, evaluation)
    models = [f"model{backend_named(name).format.suffix}" for name in formats]
    planned = [REPORT_FILE, PAGE_FILE, MODULE_FILE, *models]
    with staged(out, planned) as draft, _working(progress) as (scratch, say):
        model = working_copy(model, shares_weights=True)
        run = _start(model, calibration, options, inputs, weights_only, settings, scratch, say)
        example = run.bench.example
        labelled = None if evaluation is None else _evaluation(run, evaluation, example, options)
        compressed = run.run()
        with TemporaryDirectory(dir=draft) as inner:
            try:
                bundle = export(
                    compressed,
                    example,
                    Path(inner, out.resolve().name),
                    formats,
                    cast(Precision, settings.target.scheme.name),
                    "size",  # The ranks were timed as they are, so no stages may be merged.
                    baseline=run.bench.dense,
                    calibration=run.bench.samples or None,
                    max_drop=min(1.0, settings.goal.max_drop or 1.0),
                    task=settings.task,
                    tune=False,
                    image_classifier=image_classifier,
                    # What export reads is what was read above, and said there.
                    progress=lambda step: isinstance(step, Summary) or say(step),
                )
            except PartialExport as incomplete:
                bundle = incomplete.bundle
            report, results = build_report(run, compressed, bundle, labelled)
            for entry in list(bundle.path.iterdir()):
                entry.rename(draft / entry.name)
        save(compressed, draft / MODULE_FILE, source)
        report.module_sha256 = sha256(draft / MODULE_FILE)
        report.seconds = time.monotonic() - began
        (draft / REPORT_FILE).write_text(report.model_dump_json(indent=1), encoding="utf-8")
        write_report(draft / PAGE_FILE, results, [draft])
    run.checkpoint.discard()
    return Compressed(compressed, Bundle(out, bundle.manifest), report)
