"""Fit the layers in order, each to make up for the errors of those before it."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn

from pocketrank.compression.measure.observer import Observer, as_matrix
from pocketrank.compression.measure.sensitivity import Sensitivity
from pocketrank.compression.methods import Forms
from pocketrank.compression.model_graph import LayerCursor, ModelGraph, Site
from pocketrank.compression.problem import Problem
from pocketrank.data.dataset import Batch

# Batches wait between layers up to this size; beyond it they are run again from the input.
_WAITING_BYTES = 3 * 2**29
_LEAST_SAMPLES = 192


def _refitted(problem: Problem) -> nn.Module:
    """A layer that stays dense can still absorb earlier errors."""
    layer = copy.deepcopy(problem.dense)
    layer.weight.copy_(problem.weight.reshape(layer.weight.shape))
    layer.bias = nn.Parameter(problem.bias(problem.weight), requires_grad=False)
    return layer


def _shortfall(site: Site, dense: LayerCursor, compressed: LayerCursor) -> tuple[Tensor, Tensor]:
    """The layer's input in the compressed model, and what its output would then lack."""
    (source,) = site.node.all_input_nodes
    inputs = compressed.values[source]
    lost = dense.values[source] - inputs
    with torch.autocast(inputs.device.type, torch.bfloat16, enabled=dense.graph.half):
        unbiased: dict[str, Any] = {"bias": None}
        lacking = torch.func.functional_call(site.dense, unbiased, lost)
    if site.shortcut is not None:  # Then the target is the whole block's output.
        lacking += dense.values[site.shortcut] - compressed.values[site.shortcut]
    return inputs, lacking


def fit_in_order(
    graph: ModelGraph,
    batches: Sequence[Batch],
    sensitivity: Mapping[str, Sensitivity],
    forms: Forms,
    done: Mapping[str, nn.Module],
    quick: bool = False,
) -> Iterator[tuple[str, nn.Module]]:
    """Every layer from the first factorized one on, as it is finished. `done` are not redone."""
    layers: dict[str, nn.Module] = {**graph.dense, **done}
    waiting: dict[int, tuple[LayerCursor, LayerCursor]] = {}
    started = False
    for name, site in graph.sites.items():
        started = started or name in forms
        is_table = isinstance(site.dense, nn.Embedding)
        if not started or name in done or name not in sensitivity:
            continue
        # A recurrent layer that is not factorized goes back into the model as it was.
        can_refit = not is_table and name.removesuffix(".input_map") not in graph.recurrent
        if name not in forms and not can_refit:
            continue
        rows = max(16384, 8 * as_matrix(site.dense).shape[1])
        positions = len(sensitivity[name].importance[0])
        # Neighbouring positions are alike, so take a few from each of many samples.
        wanted = max(8 * rows / positions, _LEAST_SAMPLES / graph.batch_size)
        used = batches[: ceil(wanted)]
        observer = Observer(site.dense, sensitivity[name], rows, len(used))
        for index, batch in enumerate(used):
            pair = waiting.pop(index, None) or (
                LayerCursor(graph, graph.dense, batch),
                LayerCursor(graph, layers, batch),
            )
            for cursor in pair:
                cursor.run_to(site.node)
            if is_table:
                observer.see(index, pair[1].values[site.node.all_input_nodes[0]])
            else:
                observer.see(index, *_shortfall(site, *pair))
            if sum(c.nbytes for held in (pair, *waiting.values()) for c in held) < _WAITING_BYTES:
                waiting[index] = pair
        problem = observer.problem(corrected=not is_table)
        layers[name] = forms[name].fit(problem, quick) if name in forms else _refitted(problem)
        yield name, layers[name].requires_grad_(False)
