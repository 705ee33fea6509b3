"""A bundle's layers and files, for the terminal."""

from collections import defaultdict
from collections.abc import Sequence

from rich.filesize import decimal as size_text

from pocketbench.formats import FORMATS
from pocketbench.manifest import LayerRecord, Manifest
from pocketbench.table import duration_text, plain_table
from pocketrank.cli.terminal import console, say


def _shape(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _count(number: int) -> str:
    return size_text(number, separator="").removesuffix("B").replace(" bytes", "")


def _plan_cells(layer: LayerRecord, name: str) -> list[str]:
    plan = layer.plans[name]
    padding = f", ranks {','.join(map(str, plan.padded_ranks))}"
    is_padded = plan.padded_ranks != layer.ranks and plan.summary != "dense"
    dense_time = "~" * (not plan.dense_was_timed) + duration_text(plan.dense_microseconds)
    times = [duration_text(plan.microseconds), dense_time] if plan.tuned_on else ["-", "-"]
    counts = map(_count, (plan.weights, plan.flops))
    return [f"  {FORMATS[name].title}", plan.summary + padding * is_padded, *counts, *times]


def print_layers(layers: Sequence[LayerRecord], steps: bool = False) -> None:
    if not layers:
        say("No factorized layer was found.")
    for layer in layers:
        ranks = f", ranks {','.join(map(str, layer.ranks))}" if layer.ranks else ""
        shapes = f"{_shape(layer.input_shape)} -> {_shape(layer.output_shape)}"
        say(f"{layer.name}: {layer.kind}, {shapes}{ranks}, {layer.weights:,} weights", "bold")
        rows = [_plan_cells(layer, name) for name in layer.plans]
        rows.append(["  dense", "", _count(layer.dense_weights), _count(layer.dense_flops)])
        columns = ["weights", "FLOPs", "time", "dense time"]
        console().print(plain_table("", ["  for", "plan"], columns, rows))
        for name, plan in layer.plans.items() if steps else ():
            say("\n    ".join([f"  {FORMATS[name].title}:", *plan.steps]))
        say("")
    places = {plan.tuned_on for layer in layers for plan in layer.plans.values() if plan.tuned_on}
    for place in sorted(places):
        say(f"Times are of each layer alone, at one thread on {place}; ~ marks an estimate.")


def print_slow_layers(layers: Sequence[LayerRecord]) -> None:
    for layer in layers:
        formats = defaultdict(list)
        for name, plan in layer.plans.items():
            formats[plan.note].append(FORMATS[name].title)
        for note, titles in formats.items():
            if note:
                say(f"{layer.name} in {', '.join(titles)}: {note}.", "yellow")


def print_files(manifest: Manifest) -> None:
    rows = []
    for file in manifest.files:
        zipped = f" ({size_text(file.zipped_bytes)} zipped)" if file.zipped_bytes else ""
        error = "-" if file.error is None else f"{file.error:.1e}"
        share = "-" if file.delegated_share is None else f"{file.delegated_share:.1%}"
        rows.append([file.path, file.status, error, share, size_text(file.bytes) + zipped])
    title = f"{manifest.name}: {manifest.precision}, factorized layers: {len(manifest.layers)}"
    console().print(plain_table(title, ["file", "check"], ["error", "delegated", "size"], rows))
    if pruning := manifest.pruning:
        say(
            f"Pruned from {pruning.weights_before:,} weights to {pruning.weights_after:,}, "
            f"of which {pruning.nonzero_weights:,} are not zero."
        )
    for note in [*(f"{f.path}: {n}" for f in manifest.files for n in f.notes), *manifest.notes]:
        say(note)
    for file in manifest.files:
        if file.role == "model" and file.gpu and file.gpu.reason:
            say(f"{file.path}: {file.gpu.reason}")
    for failure in manifest.failures:
        baseline = " (dense baseline)" * (failure.role == "dense")
        say(f"{FORMATS[failure.format].title}{baseline} failed: {failure.reason}", "red")
    print_slow_layers(manifest.layers)
