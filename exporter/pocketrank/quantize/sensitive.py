"""Ranks stages by the error that keeping each in float would avoid, for what that would cost."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import inf, isnan
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from pocketrank.graph.run import on_gradient
from pocketrank.graph.weighted import WeightedOp
from pocketrank.quantize.simulation import Simulation
from pocketrank.quantize.stages import is_real, operands

# Inputs, and for each output the scales that its errors are measured against.
Study = tuple[Sequence[Tensor], Sequence[Tensor]]


def _effects(
    simulation: Simulation, studies: Iterable[Study], kept: Sequence[WeightedOp]
) -> dict[Node, float]:
    """The squared error that the rounding at each node adds to the outputs.

    One backward pass from a random direction gives every node's first-order effect.
    """
    effects: dict[Node, float] = defaultdict(float)
    values: dict[Node, Any] = {}
    generator = torch.Generator().manual_seed(0)

    def receive(node: Node, error: Tensor, gradient: Tensor) -> None:
        effect = float((error * gradient.nan_to_num(0.0)).sum().double() ** 2)
        effects[node] += inf if isnan(effect) else effect

    def choose(node: Node, exact: Tensor, rounded: Tensor) -> Tensor:
        return on_gradient(exact, partial(receive, node, rounded - exact.detach()))

    def smooth_sources(node: Node) -> list[Tensor]:
        """An argmax or a threshold has no gradient, but the scores behind it do."""
        queue, found = [node], []
        for other in queue:
            if is_real(values[other]) and values[other].requires_grad:
                found.append(values[other])
            else:
                queue += [source for source in other.all_input_nodes if source not in queue]
        return found

    for inputs, scales in studies:
        with torch.enable_grad():
            simulation.run(kept, inputs, choose, values.__setitem__)
            terms = []
            results: Any = simulation.module.graph.output_node().args[0]
            for node, scale in zip(results, scales, strict=True):
                for value in smooth_sources(node):
                    size = scale if value is values[node] else value.detach().std(correction=0)
                    probe = torch.randn(value.shape, generator=generator) / size
                    terms.append((value * probe.nan_to_num(0, 0, 0)).sum() / value.numel() ** 0.5)
            if terms:
                torch.autograd.backward(terms)
    return effects


def nearest_stages(simulation: Simulation, node: Node, region: set[Node]) -> list[WeightedOp]:
    """Those that must stay float for the node's value not to be rounded."""
    stages = simulation.all_stages

    def walk(steps: Callable[[Node], Iterable[Node]]) -> list[WeightedOp]:
        queue = list(steps(node))
        for other in queue:
            if other in stages and other in region:
                return [stages[other]]
            queue += [n for n in steps(other) if other in region and n not in queue]
        return []

    before = [stages[node]] if node in stages else walk(operands)
    return before + walk(lambda n: n.users)


def ranked_stages(
    simulation: Simulation, studies: Iterable[Study], kept: Sequence[WeightedOp]
) -> list[WeightedOp]:
    stages, region = simulation.stages, simulation.region(kept)
    blame = dict.fromkeys(stages, 0.0)
    for node, effect in _effects(simulation, studies, kept).items():
        for stage in nearest_stages(simulation, node, region):
            # Part of a stage's effect comes from its own weights, which no neighbour can mend.
            blame[stage] += effect if stage.node is node else effect / 2

    def worth(stage: WeightedOp) -> float:
        cost = simulation.work_share([stage]) + simulation.weight_share([stage]) + 0.5 / len(stages)
        return blame[stage] / cost

    return sorted(stages, key=worth, reverse=True)
