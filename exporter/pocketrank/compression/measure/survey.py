"""For each layer, what every method and rank would do to the model's output."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pocketrank.compression.measure.layer_errors import layer_errors
from pocketrank.compression.measure.observer import Observer, as_matrix
from pocketrank.compression.measure.sensitivity import Sensitivity, send_probe
from pocketrank.compression.methods import Form, Table
from pocketrank.compression.model_graph import ModelGraph
from pocketrank.compression.moments import MAX_COVARIANCE_WIDTH
from pocketrank.compression.problem import Problem
from pocketrank.data.dataset import Batch
from pocketrank.graph.run import on_gradient

_COVARIANCE_BYTES = 2**30
_TRIAL_SHARES = (0.5, 0.15)

# Ways to spoil a layer's output rows, by their error.
Trials = dict[float, Callable[[Tensor], Tensor]]


def dense_problems(
    graph: ModelGraph,
    batches: Sequence[Batch],
    sensitivity: Mapping[str, Sensitivity],
    names: Sequence[str],
) -> Iterator[tuple[str, Problem]]:
    """Each named layer's problem in the dense model, as many per pass as fit in memory."""
    waiting = list(names)
    observers: dict[str, Observer] = {}

    def watch(index: int, name: str, inputs: Tensor, output: Tensor) -> Tensor:
        if name in observers:
            with torch.autocast(graph.device.type, enabled=False):
                observers[name].see(index, inputs)
        return output

    while waiting:
        held = 0
        while waiting and held < _COVARIANCE_BYTES:
            name = waiting.pop(0)
            width = min(as_matrix(graph.dense[name]).shape[1], MAX_COVARIANCE_WIDTH)
            rows = max(4096, 3 * width)
            observers[name] = Observer(graph.dense[name], sensitivity[name], rows, len(batches))
            held += 4 * width * (width + 1024)
        for index, batch in enumerate(batches):
            graph.outputs(graph.dense, batch, partial(watch, index))
        for name in list(observers):
            yield name, observers.pop(name).problem()


def _lost(centre: Tensor, reduce: Tensor, expand: Tensor, rows: Tensor) -> Tensor:
    return (rows - centre) @ reduce @ expand - (rows - centre)


def _trials(problem: Problem, errors: Mapping[Form, float], shares: Mapping[Form, float]) -> Trials:
    """Projections of the output that err as much as a mild form and a bold one."""
    tails, trials = problem.tails, Trials()
    for share in _TRIAL_SHARES:
        error = min((errors[c] for c in errors if shares[c] <= share), default=max(errors.values()))
        # Much smaller errors would drown in the rounding of bfloat16.
        rank = max(1, sum(tail > max(error, 3e-4 * tails[0]) for tail in tails) - 1)
        basis = problem.spectrum[0][:, :rank]
        maps = problem.root @ basis, problem.unweighed(basis).T
        trials[tails[rank] + 1e-30] = partial(_lost, problem.centre, *maps)
    return trials


def _harms_of(
    trials: Mapping[str, Trials], graph: ModelGraph, batches: Sequence[Batch]
) -> dict[str, dict[float, float]]:
    """To second order, the divergence that each trial would cause alone; all in one pass."""
    harms = {name: dict.fromkeys(trials[name], 1e-30) for name in trials}
    samples = len(batches) * graph.batch_size

    def receive(name: str, changes: Mapping[float, Tensor], gradient: Tensor) -> None:
        for error, change in changes.items():
            effects = change * gradient
            per_sample = len(effects) == graph.batch_size and effects.ndim > 1
            effects = effects.sum(tuple(range(per_sample, effects.ndim)), dtype=torch.float32)
            harms[name][error] += float(effects.square().sum()) / samples / 2

    def watch(name: str, inputs: Tensor, output: Tensor) -> Tensor:
        if name not in trials:
            return output
        with torch.no_grad():
            axis = -3 if isinstance(graph.dense[name], nn.Conv2d) else -1
            rows = output.movedim(axis, -1)
            changes = {error: lost(rows).movedim(-1, axis) for error, lost in trials[name].items()}
        return on_gradient(output, partial(receive, name, changes))

    generator = torch.Generator().manual_seed(1)
    for batch in batches:
        send_probe(graph, batch, generator, watch)
    return harms


def _scaled(errors: Mapping[Form, float], measured: Mapping[float, float]) -> dict[Form, float]:
    """Errors as harms, at the rates that the trials showed."""
    known = sorted(measured)
    rates = np.log([measured[error] / error for error in known])
    return {
        form: error * float(np.exp(np.interp(np.log(error + 1e-30), np.log(known), rates)))
        for form, error in errors.items()
    }


def survey(
    graph: ModelGraph,
    batches: Sequence[Batch],
    sensitivity: Mapping[str, Sensitivity],
    shares: Table,
    advance: Callable[[], None],
) -> Table:
    """The divergence from the dense model that each form is expected to add."""
    errors, trials = {}, {}
    for name, problem in dense_problems(graph, batches, sensitivity, list(shares)):
        if found := layer_errors(problem, shares[name]):
            errors[name], trials[name] = found, _trials(problem, found, shares[name])
        advance()
    harms = _harms_of(trials, graph, batches)
    return {name: _scaled(errors[name], harms[name]) for name in errors}
