"""TensorLy's decompositions at the ranks that `compress` chose, scored in the same runtime.

    python benchmarks/compress_tensorly.py timm:resnet18.a1_in1k build/r18 labelled --plot r18.png

Further bundles of the same model, given with --also, are added to the plot.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tensorly
import torch
from matplotlib.figure import Figure
from tensorly.decomposition import parafac, partial_tucker, tensor_train
from torch import Tensor, nn

from pocketrank.backends import backend_named
from pocketrank.backends.base import Target
from pocketrank.bundle.folder import REPORT_FILE
from pocketrank.compression.measure.trial_files import TrialFiles, file_outputs
from pocketrank.compression.methods import Form
from pocketrank.compression.model_graph import ModelGraph
from pocketrank.compression.report.rows import score_row, time_rows
from pocketrank.compression.report.schema import Report, Row
from pocketrank.data.reader import read_data
from pocketrank.models.source import load_source
from pocketrank.quantize.schemes import FP32


def _svd(matrix: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    left, values, right = tensorly.truncated_svd(matrix, rank)
    return left * values.sqrt(), right * values.sqrt()[:, None]


def tensorly_factors(weight: Tensor, method: str, rank: Any, sweeps: int) -> list[Tensor]:
    """In the order of the layer's stages."""
    if method == "cp":  # The default start, a full SVD, does not fit in memory.
        _, factors = parafac(weight.flatten(2), rank, sweeps, init="random", random_state=0)
        return [factors[1].T, factors[2].T, factors[0]]
    if method == "tucker":
        (core, (outputs, inputs)), _ = partial_tucker(weight, rank[::-1], modes=[0, 1])
        return [inputs.T, core, outputs]
    if method == "tt":
        inputs, *spatial, outputs = tensor_train(weight.movedim(0, -1), [1, *rank, 1])
        return [inputs[0].T, *(core.permute(2, 0, 1) for core in spatial), outputs[..., 0].T]
    if method == "split":
        horizontal, vertical = _svd(weight.permute(0, 3, 1, 2).flatten(2).flatten(0, 1), rank)
        return [vertical, horizontal.unflatten(0, (len(weight), -1)).transpose(1, 2)]
    return list(_svd(weight.flatten(1), rank)[::-1])


def tensorly_model(graph: ModelGraph, report: Report, sweeps: int) -> nn.Module:
    layers = {}
    for entry in report.layers:
        dense = graph.dense.get(f"model.{entry.name}")
        if entry.rank and isinstance(dense, nn.Conv2d | nn.Linear):
            layer: Any = Form(entry.method, entry.rank).blank(dense)
            factors = tensorly_factors(dense.weight, entry.method, layer.rank, sweeps)
            for parameter, factor in zip(layer.factors(), factors, strict=True):
                parameter.copy_(factor.reshape(parameter.shape))
            if dense.bias is not None:
                layer.bias.copy_(dense.bias)
            layers[f"model.{entry.name}"] = layer
    return graph.assembled(layers)


def plot(points: Sequence[tuple[str, Row]], dense_us: float, title: str, path: Path) -> None:
    """Latency is dense time over speed-up, so that rows from different races compare."""
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for label, row in points:
        if top1 := row.accuracy:
            milliseconds = dense_us / 1000 / (row.speedup.ratio if row.speedup else 1)
            spread = [[top1.value - top1.low], [top1.high - top1.value]]
            marker = "s" if row.precision == "int8" else "o"
            axes.errorbar(milliseconds, top1.value, spread, fmt=marker, capsize=3, label=label)
    axes.set(xlabel="latency (ms)", ylabel="top-1 (%), with its 95% interval", xlim=(0, None))
    axes.set_title(title, fontsize=10)
    axes.legend(fontsize=8)
    figure.savefig(path, dpi=110)


def _report(bundle: Path) -> Report:
    return Report.model_validate_json((bundle / REPORT_FILE).read_bytes())


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("bundle", type=Path, help="written by compress, in fp32")
    parser.add_argument("labelled", type=Path)
    parser.add_argument("--sweeps", type=int, default=100, help="of ALS for CP")
    parser.add_argument("--also", type=Path, nargs="*", default=[])
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    tensorly.set_backend("pytorch")
    report, model = _report(options.bundle), load_source(options.model).model.eval()
    backend = backend_named(report.target)
    example = read_data(options.labelled, model).read([0])
    data = read_data(options.labelled, model, classes=model(*example).shape[1])
    graph, began = ModelGraph(model, example), time.monotonic()
    rival = tensorly_model(graph, report, options.sweeps)
    seconds = time.monotonic() - began

    with TemporaryDirectory() as scratch:
        bench = TrialFiles(Target(backend, FP32), model, example, [], None, Path(scratch))
        name = f"model{backend.format.suffix}"
        paths = [
            options.bundle / "dense" / name,
            options.bundle / name,
            bench.export(rival, FP32),
        ]
        paths = [path.resolve() for path in paths]
        rows = [Row(format=backend.name, variant="dense", precision="fp32")]
        rows += [Row(format=backend.name, variant="factorized", precision="fp32") for _ in range(2)]
        time_rows(list(zip(rows, paths, strict=True)), bench)
        outputs = file_outputs(paths, data.chunks(128))
    costs = ["", f"{report.seconds:.0f} s with export and report", f"{seconds:.0f} s to decompose"]
    for label, row, output, cost in zip(
        ("dense", "pocketrank", "TensorLy"), rows, outputs, costs, strict=True
    ):
        score_row(row, output, outputs[0], data.labels, graph.tasks[0])
        assert row.accuracy
        top1 = f"top-1 {row.accuracy.value:.1f} ({row.accuracy.low:.1f} to {row.accuracy.high:.1f})"
        print(f"{label:11}{row.speedup.ratio if row.speedup else 1:5.2f}x  {top1}  {cost}")
    if options.plot:
        points = [
            (row.title, row)
            for row in report.rows
            if row.format == report.target and row.variant == "dense"
        ]
        for other in [report, *map(_report, options.also)]:
            shipped = [row for row in other.rows if row.in_bundle and row.variant == "factorized"]
            points.append((f"{shipped[0].title}, asked for {other.goal}", shipped[0]))
        points.append(("TensorLy fp32, at the same ranks", rows[2]))
        title = f"{options.model}\n{backend.format.title}, 1 thread, {report.timed_on}"
        plot(points, report.rows[0].median_us or 0.0, title, options.plot)


if __name__ == "__main__":
    main()
