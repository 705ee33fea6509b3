"""`pocketrank export`."""

from typing import Annotated

from typer import Exit, Option

from pocketrank.cli import options
from pocketrank.cli.terminal import progress, say


def export(
    model: options.Model,
    out: options.Out,
    inputs: options.Inputs = None,
    weights: options.Weights = None,
    to: options.To = None,
    precision: options.Precision = "fp32",
    calibration: options.Calibration = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    max_drop: Annotated[
        float, Option(help="The points of top-1 that int8 may cost a classifier.")
    ] = 1.0,
    task: options.Task = None,
    prefer: options.Prefer = "balanced",
    dynamic_batch: Annotated[
        bool, Option("--dynamic-batch", help="Accept any batch size up to 64.")
    ] = False,
    channels_last: Annotated[
        bool, Option("--channels-last", help="Take and return images as NHWC.")
    ] = False,
    baseline: Annotated[bool, Option(help="Also export the dense equivalent.")] = True,
    tune: Annotated[bool, Option(help="Time candidate plans in the real runtimes.")] = True,
    device: options.TuningDevice = None,
) -> None:
    """Lower, convert and verify a model, and write a bundle."""
    from pocketrank.backends import processes, select_backends

    # The converters load while this process imports torch and the model.
    processes.warm_up(select_backends(to)[0], processes.new_log())

    import pocketrank
    from pocketrank.cli.tables import print_files
    from pocketrank.models.source import load_source

    with progress() as show:
        show(f"Loading {model}")
        source = load_source(model, inputs or (), weights)
        try:
            bundle = pocketrank.export(
                source.model,
                source.require_inputs(),
                out,
                to,
                precision,
                prefer,
                baseline,
                dynamic_batch,
                calibration=calibration,
                text_column=text_column,
                label_column=label_column,
                max_drop=max_drop,
                task=task,
                channels_last=channels_last,
                tune=tune,
                device=device,
                image_classifier=source.image_classifier,
                progress=show,
            )
        except pocketrank.PartialExport as partial:
            bundle = partial.bundle
    print_files(bundle.manifest)
    say(f"Wrote {out}")
    if bundle.manifest.failures:
        raise Exit(1)
