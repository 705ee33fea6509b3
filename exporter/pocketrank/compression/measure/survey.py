"""For each layer, what every method and rank would do to the model's output."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pocketrank.compression.measure.layer_errors import layer_errors, low_rank_errors
from pocketrank.compression.measure.observer import Observer, as_matrix
from pocketrank.compression.measure.sensitivity import Sensitivity, send_probe
from pocketrank.compression.methods.base import LOW_RANK, Form, Table, fit
from pocketrank.compression.model_graph import ModelGraph
from pocketrank.compression.moments import MAX_COVARIANCE_WIDTH
from pocketrank.compression.problem import Problem
from pocketrank.data.dataset import Batch
from pocketrank.gradients import on_gradient

_COVARIANCE_BYTES = 2**30
_TRIAL_SHARES = (0.5, 0.15)

# Fitted layers, by their error.
Trials = dict[float, nn.Module]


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


def _trials(problem: Problem, errors: Mapping[Form, float], shares: Mapping[Form, float]) -> Trials:
    """Low-rank layers that err as much as a mild choice and a bold one."""
    tails, trials = low_rank_errors(problem), Trials()
    for share in _TRIAL_SHARES:
        error = min((errors[c] for c in errors if shares[c] <= share), default=max(errors.values()))
        # Much smaller errors would drown in the rounding of bfloat16.
        rank = max(1, sum(tail > max(error, 3e-4 * tails[0]) for tail in tails) - 1)
        trials[tails[rank] + 1e-30] = fit(problem, Form(LOW_RANK, rank))
    return trials


def _harms_of(
    trials: Mapping[str, Trials], graph: ModelGraph, batches: Sequence[Batch]
) -> dict[str, dict[float, float]]:
    """To second order, the divergence that each trial layer would cause alone; all in one pass."""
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
            changes = {error: layer(inputs) - output for error, layer in trials[name].items()}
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
        choice: error * float(np.exp(np.interp(np.log(error + 1e-30), np.log(known), rates)))
        for choice, error in errors.items()
    }


def survey(
    graph: ModelGraph,
    batches: Sequence[Batch],
    sensitivity: Mapping[str, Sensitivity],
    shares: Table,
    advance: Callable[[], None],
) -> Table:
    """The divergence from the dense model that each choice is expected to add."""
    errors, trials = {}, {}
    for name, problem in dense_problems(graph, batches, sensitivity, list(shares)):
        if found := layer_errors(problem, shares[name]):
            errors[name], trials[name] = found, _trials(problem, found, shares[name])
        advance()
    harms = _harms_of(trials, graph, batches)
    return {name: _scaled(errors[name], harms[name]) for name in errors}
