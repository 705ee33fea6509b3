"""Measures what a compression cost, on the exported files, and writes the report."""

from collections.abc import Iterator, Sequence
from itertools import product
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

_ROLES: dict[Variant, Role] = {"dense": "dense", "factorized": "model"}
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


def _files(
    run: Compression, model: nn.Module, bundle: Bundle, name: str
) -> Iterator[tuple[Row, Path | None]]:
    """One format's dense and factorized files. The target also gets them in fp32 and int8."""
    bench, is_target = run.bench, name == run.settings.target.backend.name
    schemes = [FP32, bench.target.scheme, INT8] if is_target else [bench.target.scheme]
    for (variant, role), scheme in product(_ROLES.items(), dict.fromkeys(schemes)):
        row = Row(format=name, variant=variant, precision=scheme.name)
        if scheme == bench.target.scheme and bundle.manifest.file(name, role):
            row.in_bundle = True
            yield row, bundle.file(name, role)
        elif is_target:
            run.say(f"Preparing {row.title} for the comparison")
            try:
                path = bench.dense_file(scheme) if role == "dense" else bench.export(model, scheme)
            except PocketError as error:
                if scheme.is_exact:
                    raise
                row.failure, path = without_local_paths(str(error)), None
            yield row, path


def _score(groups: Sequence[Files], data: Dataset, run: Compression) -> None:
    """Against the first file of the first group, which is dense fp32."""
    for group in groups:
        run.say(f"Running {data.size} samples in {FORMATS[group[0][0].format].title}")
        outputs = file_outputs([path for _, path in group], data.chunks(_CHUNK))
        if group is groups[0]:
            dense_output = outputs[0]
        for (row, _), output in zip(group, outputs, strict=True):
            score_row(row, output, dense_output, data.labels, run.graph.tasks[0])


def build_report(
    run: Compression, model: nn.Module, bundle: Bundle, evaluation: Dataset | None
) -> tuple[Report, Results]:
    settings, goal, target = run.settings, run.settings.goal, run.settings.target.backend.name
    run.bench.make_room()
    with open_runner(settings.device) as runner:
        timed = [name for name in FORMATS if runner.supports(name) and bundle.manifest.file(name)]
    groups = [[*_files(run, model, bundle, name)] for name in dict.fromkeys([target, *timed])]
    files, *others = ([(row, path) for row, path in group if path] for group in groups)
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
        raise PocketError(next(row.failure for row, _ in groups[0] if row.failure))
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
        rows=[row for group in groups for row, _ in group],
        layers=_layers(run, model),
        verdicts=verdicts,
        notes=list(map(without_local_paths, run.notes + comparisons[0].warnings)),
    )
    return report, Results(comparisons=comparisons)
