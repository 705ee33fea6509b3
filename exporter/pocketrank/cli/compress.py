"""`pocketrank compress`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from pocketrank.cli import options
from pocketrank.cli.terminal import progress, say
from pocketrank.data.options import ReadOptions


def compress(
    model: options.Model,
    out: options.Out,
    calibration: options.Calibration = None,
    speedup: Annotated[
        float | None, Option(help="Run this many times faster than dense at the same precision.")
    ] = None,
    size_ratio: Annotated[
        float | None, Option(help="Be this many times smaller than dense at the same precision.")
    ] = None,
    max_drop: Annotated[
        float | None, Option(help="Be as fast as this many points of top-1 allow.")
    ] = None,
    target: Annotated[
        str, Option(help="The runtime to choose ranks for: litert, executorch or onnx.")
    ] = "litert",
    evaluation: Annotated[
        Path | None, Option("--eval", help="Labelled data, used only to report accuracy.")
    ] = None,
    labels: options.Labels = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    precision: options.Precision = "fp32",
    task: options.Task = None,
    to: options.To = None,
    inputs: options.Inputs = None,
    weights: options.Weights = None,
    weights_only: Annotated[
        bool, Option("--weights-only", help="Fit without data, to fine-tune afterwards.")
    ] = False,
    distill_seconds: Annotated[
        float | None,
        Option(help="How long to distil; 0 for not at all.", show_default="up to 600"),
    ] = None,
    device: options.TuningDevice = None,
    as_json: options.Json = False,
) -> None:
    """Factorize a dense model to a measured goal, and report what that cost."""
    from pocketrank.compression.goal import Goal

    goal = Goal(speedup, size_ratio, max_drop)

    from pocketrank.bundle.folder import PAGE_FILE
    from pocketrank.cli.compression_tables import print_report
    from pocketrank.cli.tables import print_files
    from pocketrank.compression.api import compress_to_bundle, settings_for
    from pocketrank.models.source import load_source

    settings = settings_for(goal, target, precision, distill_seconds, device, task)
    with progress() as show:
        show(f"Loading {model}")
        source = load_source(model, inputs or (), weights)
        result = compress_to_bundle(
            source.model,
            calibration,
            out,
            settings,
            evaluation=evaluation,
            options=ReadOptions(labels, text_column, label_column),
            to=to,
            inputs=source.inputs,
            weights_only=weights_only,
            source=model,
            image_classifier=source.image_classifier,
            progress=show,
        )
    if as_json:
        print(result.report.model_dump_json(indent=1))
    else:
        print_files(result.bundle.manifest)
        print_report(result.report)
        say(f"Wrote {out}. Open {out / PAGE_FILE} for the report.")
    if result.bundle.manifest.failures or not result.report.goal_met:
        raise Exit(1)
