"""Measures what a compression cost, on the exported files, and writes the report."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from pocketbench import stats
from pocketbench.errors import PocketError
from pocketbench.formats import FORMATS
from pocketbench.manifest import Role
from pocketbench.results import Results
from pocketbench.runners import open_runner
from pocketrank.bundle.export import Bundle
from pocketrank.bundle.privacy import without_local_paths
from pocketrank.compression.measure.prices import weight_count
from pocketrank.compression.measure.trial_files import file_outputs
from pocketrank.compression.model_graph import public
from pocketrank.compression.pipeline import Compression
from pocketrank.compression.report.rows import Files, as_comparison, score_row, time_rows
from pocketrank.compression.report.schema import (
    LayerChoice,
    Report,
    Row,
    Variant,
    find_row,
    int8_verdict,
)
from pocketrank.data.dataset import Dataset
from pocketrank.quantize.schemes import FP32, INT8

_CHUNK = 128
_LARGE_DISAGREEMENT = 25


def _layers(run: Compression, model: nn.Module) -> list[LayerChoice]:
    graph, layers = run.graph, []
    for name, dense in graph.holder.named_modules():
        if name in graph.sites or name in graph.kept:
            form = run.forms.get(name)
            reason = graph.kept.get(name, "other layers give more for less")
            layers.append(
                LayerChoice(
                    name=public(name),
                    method=form.method if form else "dense",
                    rank=form.rank if form else None,
                    weights=weight_count(
                        model.get_submodule(name.partition(".")[2]) if form else dense
                    ),
                    dense_weights=weight_count(dense),
                    reason=None if form else reason,
                )
            )
    return layers


def _target_files(
    run: Compression, model: nn.Module, bundle: Bundle
) -> list[tuple[Row, Path | None]]:
    """Dense and factorized, in fp32 and int8, and in the bundle's own precision."""
    name, bench = run.settings.target.backend.name, run.bench
    variants: list[Variant] = ["dense", "factorized"]
    files: list[tuple[Row, Path | None]] = []
    for variant in variants:
        for scheme in dict.fromkeys([FP32, bench.target.scheme, INT8]):
            row, path = Row(format=name, variant=variant, precision=scheme.name), None
            shipped = bundle.manifest.file(name, "dense" if variant == "dense" else "model")
            run.say(f"Preparing {row.title} for the comparison")
            try:
                if shipped and scheme == bench.target.scheme:
                    row.in_bundle, path = True, bundle.path / shipped.path
                elif variant == "dense":
                    path = bench.dense_file(scheme)
                else:
                    path = bench.export(model, scheme)
            except PocketError as error:
                if scheme.is_exact:
                    raise
                row.failure = without_local_paths(str(error))
            files.append((row, path))
    return files


def _other_files(run: Compression, bundle: Bundle) -> list[list[tuple[Row, Path]]]:
    precision = run.settings.target.scheme.name
    with open_runner(run.settings.device) as runner:
        names = [name for name in FORMATS if runner.supports(name)]
    roles: list[tuple[Variant, Role]] = [("dense", "dense"), ("factorized", "model")]
    return [
        [
            (
                Row(format=name, variant=variant, precision=precision, in_bundle=True),
                bundle.file(name, role),
            )
            for variant, role in roles
            if bundle.manifest.file(name, role)
        ]
        for name in names
        if name != run.settings.target.backend.name and bundle.manifest.file(name)
    ]


def _score(groups: Sequence[Files], data: Dataset, run: Compression) -> None:
    """Against the first file of the first group, which is dense fp32."""
    for group in groups:
        name = group[0][0].format
        run.say(f"Running {data.size} samples in {FORMATS[name].title}")
        outputs = file_outputs(name, [path for _, path in group], data.chunks(_CHUNK))
        if group is groups[0]:
            dense_output = outputs[0]
        for (row, _), output in zip(group, outputs, strict=True):
            score_row(row, output, dense_output, data.labels, run.graph.tasks[0])


def build_report(
    run: Compression, model: nn.Module, bundle: Bundle, evaluation: Dataset | None
) -> tuple[Report, Results]:
    settings, goal, target = run.settings, run.settings.goal, run.settings.target.backend.name
    run.bench.make_room()
    attempted = _target_files(run, model, bundle)
    files, others = [(row, path) for row, path in attempted if path], _other_files(run, bundle)
    run.bench.make_room()
    run.say("Timing the exported files")
    races = [time_rows(group, run.bench) for group in (files, *others)]
    rounds = races[0].rounds
    comparisons = [
        as_comparison(bundle.manifest.name, group, race, settings.target.scheme.name)
        for group, race in zip((files, *others), races, strict=True)
    ]

    data, compared_on = evaluation, f"{evaluation.size} evaluation samples" if evaluation else None
    if data is None and run.calibration:
        data = Dataset.of(run.calibration.set_aside)
        compared_on = f"{data.size} calibration samples set aside"
    if data:
        # Every quantizer rounds in its own way, while float files were verified to agree.
        _score([files, *others] if settings.target.scheme.needs_samples else [files], data, run)

    rows = [row for row, _ in files]
    dense, ours = (
        find_row(rows, target, v, settings.target.scheme.name) for v in ("dense", "factorized")
    )
    if not dense or not ours:
        raise PocketError(next(row.failure for row, _ in attempted if row.failure))
    if goal.speedup:
        achieved = stats.speedup(rounds[rows.index(ours)], rounds[rows.index(dense)]).ratio
        met, result = achieved >= goal.speedup, f"{achieved:.2f}x faster than {dense.title}"
    elif goal.size_ratio:
        achieved = (dense.bytes or 0) / (ours.bytes or 1)
        met, result = achieved >= goal.size_ratio, f"{achieved:.2f}x smaller than {dense.title}"
    else:
        achieved = ours.drop.value if ours.drop else ours.estimated_drop or 0.0
        basis = "a measured" if ours.drop else "an estimated"
        met, result = achieved <= (goal.max_drop or 0), f"{basis} drop of {achieved:.1f} points"
    verdicts = [f"The goal of {goal} was {'met' if met else 'missed'}: {result}."]
    if ours.agreement and ours.agreement.value < 100 - _LARGE_DISAGREEMENT:
        verdicts.append(
            f"The model changes {100 - ours.agreement.value:.0f}% of the dense model's answers. "
            "Ask for less, or fine-tune it."
        )
    rival = find_row(rows, target, "dense", INT8.name)
    if rival and (verdict := int8_verdict(ours, rival, by_size=bool(goal.size_ratio))):
        verdicts.append(verdict)
    report = Report(
        goal=str(goal),
        achieved=achieved,
        goal_met=met,
        target=target,
        timed_on=races[0].hardware,
        calibration_samples=run.calibration.size if run.calibration else 0,
        compared_on=compared_on,
        seconds=0.0,
        rows=[row for row, _ in attempted] + [row for group in others for row, _ in group],
        layers=_layers(run, model),
        verdicts=verdicts,
        notes=list(map(without_local_paths, run.notes + comparisons[0].warnings)),
    )
    return report, Results(comparisons=comparisons)
