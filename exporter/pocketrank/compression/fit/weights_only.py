"""Fitting without data: every input and output direction counts alike."""

from collections.abc import Callable

import torch

from pocketrank.compression.measure.layer_errors import layer_errors
from pocketrank.compression.measure.observer import as_matrix
from pocketrank.compression.methods import Forms, Table
from pocketrank.compression.model_graph import Layers, ModelGraph
from pocketrank.compression.moments import EvenMoments
from pocketrank.compression.problem import Problem
from pocketrank.compression.sites import Dense


def problem_of(dense: Dense) -> Problem:
    weight, bias = as_matrix(dense), getattr(dense, "bias", None)
    centre = weight.new_zeros(len(weight)) if bias is None else bias
    root = torch.eye(len(weight), device=weight.device)
    return Problem(dense, weight, centre, EvenMoments(weight.shape[1], weight.device), root)


def survey(graph: ModelGraph, shares: Table, advance: Callable[[], None]) -> Table:
    """Each form's relative squared error of the weight."""
    harms = {}
    for name in shares:
        problem = problem_of(graph.dense[name])
        energy = float(problem.weight.square().sum()) + 1e-30
        harms[name] = {
            c: error / energy for c, error in layer_errors(problem, shares[name]).items()
        }
        advance()
    return harms


def fitted(graph: ModelGraph, forms: Forms, advance: Callable[[], None]) -> Layers:
    layers = {}
    for name, form in forms.items():
        layers[name] = form.fit(problem_of(graph.dense[name]))
        advance()
    return layers
