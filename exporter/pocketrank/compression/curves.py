"""One layer's error against rank, for `pocketrank inspect --plot`."""

from difflib import get_close_matches
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import nn

from pocketbench.errors import PocketError
from pocketbench.progress import Progress
from pocketrank.compression.calibration import Calibration, working_copy
from pocketrank.compression.fit import weights_only
from pocketrank.compression.measure.layer_errors import measured_errors
from pocketrank.compression.measure.prices import size_prices
from pocketrank.compression.measure.sensitivity import measure_sensitivity
from pocketrank.compression.measure.survey import dense_problems
from pocketrank.compression.methods import Form
from pocketrank.compression.model_graph import ModelGraph, public
from pocketrank.data.binding import Binding
from pocketrank.data.dataset import batches_of
from pocketrank.data.options import NO_OPTIONS, ReadOptions
from pocketrank.data.reader import Data, read_data
from pocketrank.graph.reference import Inputs

_SAMPLES = 288


def _site_name(graph: ModelGraph, layer: str) -> str:
    names = {public(name): name for name in (*graph.sites, *graph.kept)}
    if layer not in names:
        close = get_close_matches(layer, names, n=5, cutoff=0)
        raise PocketError(f"There is no layer {layer!r}. The nearest are {', '.join(close)}.")
    if names[layer] in graph.kept:
        raise PocketError(f"{layer} cannot be factorized: {graph.kept[names[layer]]}.")
    return names[layer]


@torch.no_grad()
def error_curves(
    model: nn.Module,
    layer: str,
    calibration: Data | None,
    inputs: Inputs | None,
    options: ReadOptions = NO_OPTIONS,
    say: Progress = lambda _: None,
) -> dict[Form, tuple[float, float]]:
    """Per form, the share of the weights that it keeps and its relative error.

    That is the error of the layer's output on the calibration data, or else of its weight.
    """
    model = working_copy(model)
    example = Binding.of_model(model, inputs).example
    if calibration is not None:
        data = read_data(calibration, model, example, options=options, most=_SAMPLES, say=say)
        split = Calibration.split(model, data.sample(_SAMPLES))
        batches = batches_of(split.fitted, split.batch_size)
    elif example:
        batches = [example]
    else:
        raise PocketError("Give --calibration, or the model's input shape with --input.")
    graph = ModelGraph(model, batches[0])
    name = _site_name(graph, layer)
    shares = size_prices([graph.sites[name]]).shares.get(name)
    if not shares:
        raise PocketError(f"{layer} is too small to gain from any rank.")
    if calibration is None:
        problem = weights_only.problem_of(graph.dense[name])
    else:
        sensitivity = measure_sensitivity(graph, batches, lambda: None)
        ((_, problem),) = dense_problems(graph, batches, sensitivity, [name])
    energy = float(problem.spectrum[1].sum()) + 1e-30
    errors = measured_errors(problem, shares)
    return {form: (shares[form], (error / energy) ** 0.5) for form, error in errors.items()}


def plot_curves(curves: dict[Form, tuple[float, float]], title: str, path: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    by_rank, by_size = figure.subplots(1, 2, sharey=True)
    for method in dict.fromkeys(form.method for form in curves):
        forms = sorted(form for form in curves if form.method == method)
        shares, errors = zip(*(curves[form] for form in forms), strict=True)
        by_rank.plot([form.rank for form in forms], errors, ".-", label=method)
        by_size.plot(shares, errors, ".-")
    by_rank.set(xlabel="rank", ylabel="relative error", ylim=(0, None))
    by_size.set(xlabel="share of the dense weights")
    by_rank.legend()
    figure.suptitle(title, parse_math=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
