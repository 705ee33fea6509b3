"""`pocketrank inspect --layer`."""

import json
from collections.abc import Sequence
from pathlib import Path

from pocketbench.errors import PocketError
from pocketbench.table import plain_table
from pocketrank.cli.terminal import console, progress, say
from pocketrank.compression.curves import error_curves, plot_curves
from pocketrank.data.options import ReadOptions
from pocketrank.models.source import load_source


def show_curves(
    model: str,
    inputs: Sequence[str],
    weights: Path | None,
    layer: str | None,
    calibration: Path | None,
    options: ReadOptions,
    plot: Path | None,
    as_json: bool,
) -> None:
    if layer is None:
        raise PocketError("--plot draws one layer's error against rank. Name it with --layer.")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise PocketError(f"Cannot draw {plot}. End its name in .png, .svg or .pdf.")
    with progress() as show:
        show(f"Fitting {layer} at each rank")
        source = load_source(model, inputs, weights)
        curves = error_curves(source.model, layer, calibration, source.inputs, options, show)
    title = f"{layer}: error of its {'output on the calibration data' if calibration else 'weight'}"
    if as_json:
        points = [
            {**form._asdict(), "weight_share": share, "error": error}
            for form, (share, error) in curves.items()
        ]
        print(json.dumps({"layer": layer, "points": points}, indent=1))
    else:
        rows = ([f.method, str(f.rank), f"{s:.1%}", f"{e:.3f}"] for f, (s, e) in curves.items())
        columns = ["rank", "weights kept", "relative error"]
        console().print(plain_table(title, ["method"], columns, rows))
    if plot:
        plot_curves(curves, title, plot)
        say(f"Wrote {plot}", to_stderr=as_json)
