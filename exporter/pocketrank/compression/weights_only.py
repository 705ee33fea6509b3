"""Fitting without data: every input and output direction counts alike."""

from collections.abc import Callable

import torch

from pocketrank.compression.errors import layer_errors
from pocketrank.compression.fitting import Problem
from pocketrank.compression.layers import Dense
from pocketrank.compression.methods import Choices, Table, fit
from pocketrank.compression.moments import EvenMoments
from pocketrank.compression.network import Layers, Network
from pocketrank.compression.observer import as_matrix


def problem_of(dense: Dense) -> Problem:
    weight, bias = as_matrix(dense), getattr(dense, "bias", None)
    centre = weight.new_zeros(len(weight)) if bias is None else bias
    root = torch.eye(len(weight), device=weight.device)
    return Problem(dense, weight, centre, EvenMoments(weight.shape[1], weight.device), root)


def survey(network: Network, shares: Table, advance: Callable[[], None]) -> Table:
    """Each choice's relative squared error of the weight."""
    harms = {}
    for name in shares:
        problem = problem_of(network.dense[name])
        energy = float(problem.weight.square().sum()) + 1e-30
        harms[name] = {
            c: error / energy for c, error in layer_errors(problem, shares[name]).items()
        }
        advance()
    return harms


def fitted(network: Network, choices: Choices, advance: Callable[[], None]) -> Layers:
    layers = {}
    for name, choice in choices.items():
        layers[name] = fit(problem_of(network.dense[name]), choice)
        advance()
    return layers
