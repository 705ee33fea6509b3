"""`pocketrank inspect`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pocketrank.cli import options
from pocketrank.cli.terminal import say
from pocketrank.data.options import ReadOptions

if TYPE_CHECKING:
    from pocketbench.manifest import LayerRecord
    from pocketrank.models.source import Source
    from pocketrank.plan.search import Preference


def _planned_layers(
    source: "Source", to: str | None, prefer: "Preference"
) -> tuple[list["LayerRecord"], list[str]]:
    from pocketrank.backends import BACKENDS, backend_named
    from pocketrank.bundle.records import layer_records
    from pocketrank.capture.program import capture
    from pocketrank.tune.choose import choose_plans

    backends = [*map(backend_named, to.split(",") if to else BACKENDS)]
    program = capture(source.model, source.require_inputs())
    choices = {b.name: choose_plans(program, b.costs, prefer, timer=None) for b in backends}
    return layer_records(program, choices), program.unrecognised


def inspect(
    model: Annotated[str, Argument(help="A bundle's folder, or a model as for export.")],
    inputs: options.Inputs = None,
    weights: options.Weights = None,
    to: options.To = None,
    prefer: options.Prefer = "balanced",
    steps: Annotated[bool, Option("--steps", help="List each plan's operations.")] = False,
    layer: Annotated[
        str | None, Option(help="Show this dense layer's error against rank instead.")
    ] = None,
    plot: Annotated[Path | None, Option(help="With --layer: a .png or .svg to draw.")] = None,
    calibration: options.Calibration = None,
    labels: options.Labels = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    as_json: options.Json = False,
) -> None:
    """Show each factorized layer's kind, shapes, plan, weights and FLOPs against dense."""
    from pocketbench.manifest import read_manifest
    from pocketrank.cli.tables import print_files, print_layers, print_slow_layers

    if layer is not None or plot:
        from pocketrank.cli.curves import show_curves

        reading = ReadOptions(labels, text_column, label_column)
        show_curves(model, inputs or (), weights, layer, calibration, reading, plot, as_json)
        return
    manifest = read_manifest(Path(model)) if Path(model).is_dir() else None
    if manifest:
        layers, unrecognised = manifest.layers, list[str]()
    else:
        from pocketrank.models.source import load_source

        layers, unrecognised = _planned_layers(
            load_source(model, inputs or (), weights), to, prefer
        )
    if as_json:
        records = [record.model_dump() for record in layers]
        print(json.dumps({"layers": records, "unrecognised": unrecognised}, indent=1))
        return
    print_layers(layers, steps)
    for reason in unrecognised:
        say(f"Not recognised as a factorized layer: {reason}.", "yellow")
    if manifest:
        print_files(manifest)
    else:
        print_slow_layers(layers)
