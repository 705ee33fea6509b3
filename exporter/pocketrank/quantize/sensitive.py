"""Finds the few stages whose rounding would cause much of an int8 model's error."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from pocketrank.gradients import on_gradient
from pocketrank.quantize.rebalance import links
from pocketrank.quantize.recipe import Mode
from pocketrank.quantize.stages import Stage, find_stages, run_watching

# Float pays only if the error is worth mending, the stage causes much of it, and it is cheap.
ACCEPTABLE_ERROR = 0.04
LEAST_ERROR_SHARE = 0.2
MOST_FLOAT_WORK = 0.05

Group = tuple[Stage, ...]


def _rounding_error(values: Tensor, peaks: Tensor) -> Tensor:
    steps = peaks.clamp_min(1e-30) / 127
    return (values / steps).round_().mul_(steps).sub_(values)


def _measure(
    module: GraphModule, samples: Sequence[Sequence[Tensor]], mode: Mode
) -> tuple[dict[Group, float], dict[Stage, int]]:
    """The squared relative error that keeping each group in float would avoid, and the work.

    One backward pass from a random direction gives every stage's first-order effect.
    """
    stages = find_stages(module)
    if mode == "static":  # A tensor is rounded unless both of its neighbours are float.
        rounded = {first.node: (first, second) for first, second in links(stages)}
    else:
        rounded = {stage.source: (stage,) for stage in stages.values()}  # type: ignore[misc]
    effects: dict[Group, float] = defaultdict(float)
    work: dict[Stage, int] = {}
    values: dict[Node, Tensor] = {}
    sources = {stage.source for stage in stages.values()}

    def receive(group: Group, error: Tensor, gradient: Tensor) -> None:
        effects[group] += float((error * gradient).sum()) ** 2 / len(samples)

    def watch(node: Node, value: Any) -> Any:
        if stage := stages.get(node):
            weight = stage.weight
            peaks = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
            arguments = (values[stage.source], _rounding_error(weight, peaks), None, *node.args[3:])
            error = node.target(*arguments)  # type: ignore[operator]
            work[stage] = value.numel() * weight[0].numel()
            value = on_gradient(value, partial(receive, (stage,), error))
        if node in rounded:
            plain = value.detach()
            error = _rounding_error(plain, plain.abs().max())
            value = on_gradient(value, partial(receive, rounded[node], error))
        if node in sources:
            values[node] = value.detach()
        return value

    generator = torch.Generator().manual_seed(0)
    for sample in samples:
        with torch.enable_grad():
            for output in run_watching(module, sample, watch):
                if output.requires_grad and (size := output.detach().norm()) > 0:
                    probe = torch.randn(output.shape, generator=generator) / size
                    output.backward(probe, retain_graph=True)
    return effects, work


def sensitive_stages(
    module: GraphModule, samples: Sequence[Sequence[Tensor]], mode: Mode
) -> list[Stage]:
    effects, work = _measure(module, samples, mode)
    left, kept = sum(effects.values()), list[Stage]()
    for group in sorted(effects, key=effects.__getitem__, reverse=True):
        if left < ACCEPTABLE_ERROR**2 or effects[group] < LEAST_ERROR_SHARE * left:
            break
        wider = list(dict.fromkeys([*kept, *group]))
        if sum(work[stage] for stage in wider) <= MOST_FLOAT_WORK * sum(work.values()):
            kept, left = wider, left - effects[group]
    return kept
