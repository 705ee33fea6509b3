"""For each layer, what every method and rank would do to the model's output."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pocketrank.compression.errors import layer_errors, low_rank_errors
from pocketrank.compression.fitting import Problem
from pocketrank.compression.methods import LOW_RANK, Choice, Table, fit
from pocketrank.compression.moments import MAX_COVARIANCE_WIDTH
from pocketrank.compression.network import Network
from pocketrank.compression.observer import Observer, as_matrix
from pocketrank.compression.sensitivity import Sensitivity, send_probe
from pocketrank.data.dataset import Batch
from pocketrank.gradients import on_gradient

_COVARIANCE_BYTES = 2**30
_TRIAL_SHARES = (0.5, 0.15)

# Fitted layers, by their error.
Trials = dict[float, nn.Module]


def dense_problems(
    network: Network,
    batches: Sequence[Batch],
    sensitivity: Mapping[str, Sensitivity],
    names: Sequence[str],
) -> Iterator[tuple[str, Problem]]:
    """Each named layer's problem in the dense model, as many per pass as fit in memory."""
    waiting = list(names)
    observers: dict[str, Observer] = {}

    def watch(index: int, name: str, inputs: Tensor, output: Tensor) -> Tensor:
        if name in observers:
            with torch.autocast(network.device.type, enabled=False):
                observers[name].see(index, inputs)
        return output

    while waiting:
        held = 0
        while waiting and held < _COVARIANCE_BYTES:
            name = waiting.pop(0)
            width = min(as_matrix(network.dense[name]).shape[1], MAX_COVARIANCE_WIDTH)
            rows = max(4096, 3 * width)
            observers[name] = Observer(network.dense[name], sensitivity[name], rows, len(batches))
            held += 4 * width * (width + 1024)
        for index, batch in enumerate(batches):
            network.outputs(network.dense, batch, partial(watch, index))
        for name in list(observers):
            yield name, observers.pop(name).problem()


def _trials(
    problem: Problem, errors: Mapping[Choice, float], shares: Mapping[Choice, float]
) -> Trials:
    """Low-rank layers that err as much as a mild choice and a bold one."""
    tails, trials = low_rank_errors(problem), Trials()
    for share in _TRIAL_SHARES:
        error = min((errors[c] for c in errors if shares[c] <= share), default=max(errors.values()))
        # Much smaller errors would drown in the rounding of bfloat16.
        rank = max(1, sum(tail > max(error, 3e-4 * tails[0]) for tail in tails) - 1)
        trials[tails[rank] + 1e-30] = fit(problem, Choice(LOW_RANK, rank))
    return trials


def _harms_of(
    trials: Mapping[str, Trials], network: Network, batches: Sequence[Batch]
) -> dict[str, dict[float, float]]:
    """To second order, the divergence that each trial layer would cause alone; all in one pass."""
    harms = {name: dict.fromkeys(trials[name], 1e-30) for name in trials}
    samples = len(batches) * network.batch_size

    def receive(name: str, changes: Mapping[float, Tensor], gradient: Tensor) -> None:
        for error, change in changes.items():
            effects = change * gradient
            per_sample = len(effects) == network.batch_size and effects.ndim > 1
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
        send_probe(network, batch, generator, watch)
    return harms


def _scaled(errors: Mapping[Choice, float], measured: Mapping[float, float]) -> dict[Choice, float]:
    """Errors as harms, at the rates that the trials showed."""
    known = sorted(measured)
    rates = np.log([measured[error] / error for error in known])
    return {
        choice: error * float(np.exp(np.interp(np.log(error + 1e-30), np.log(known), rates)))
        for choice, error in errors.items()
    }


def survey(
    network: Network,
    batches: Sequence[Batch],
    sensitivity: Mapping[str, Sensitivity],
    shares: Table,
    advance: Callable[[], None],
) -> Table:
    """The divergence from the dense model that each choice is expected to add."""
    errors, trials = {}, {}
    for name, problem in dense_problems(network, batches, sensitivity, list(shares)):
        if found := layer_errors(problem, shares[name]):
            errors[name], trials[name] = found, _trials(problem, found, shares[name])
        advance()
    harms = _harms_of(trials, network, batches)
    return {name: _scaled(errors[name], harms[name]) for name in errors}
