"""Rescale the channels between two stages of a layer, so that one int8 scale suits them all.

A factorization leaves each term's scale free: it can sit in any factor. The function is unchanged.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from pocketrank.quantize.stages import Stage, find_stages, run_watching


def _is_depthwise(stage: Stage) -> bool:
    return bool(stage.groups == len(stage.weight) and stage.weight.shape[1] == 1)


def links(stages: dict[Node, Stage]) -> list[tuple[Stage, Stage]]:
    """Pairs of stages with nothing between them."""
    pairs = [(stages[s.source], s) for s in stages.values() if s.source in stages]
    return [(first, second) for first, second in pairs if len(first.node.users) == 1]


def _along(scales: Tensor, weight: Tensor, axis: int) -> Tensor:
    return scales.reshape(-1, *[1] * (weight.ndim - 1 - axis))


@torch.no_grad()
def rebalance(module: GraphModule, samples: Sequence[Sequence[Tensor]]) -> None:
    pairs = [
        (first, second)
        for first, second in links(find_stages(module))
        if first.owns_weights and second.owns_weights and first.is_conv == second.is_conv
        if second.groups == 1 or _is_depthwise(second)
    ]
    makers = {first.node: first for first, _ in pairs}
    peaks: dict[Node, list[Tensor]] = {node: [] for node in makers}

    def watch(node: Node, value: Any) -> Any:
        if node in makers:
            peaks[node].append(makers[node].channel_peaks(value))
        return value

    for sample in samples if pairs else ():
        run_watching(module, sample, watch)
    for first, second in pairs:
        scales, axis = torch.stack(peaks[first.node]).amax(0), 0
        if not _is_depthwise(second):
            # What the activations gain in evenness the next weight loses, so meet halfway.
            rows = second.weight.abs().reshape(*second.weight.shape[:2], -1).amax(2)
            row_sizes = (rows * scales).norm(dim=1, keepdim=True).clamp_min(1e-30)
            columns = (rows / row_sizes).amax(0)
            scales, axis = (scales / columns).sqrt(), 1
        scales = torch.where(scales.isfinite() & (scales > 0), scales, 1.0)
        first.weight.div_(_along(scales, first.weight, 0))
        if first.bias is not None:
            first.bias.div_(scales)
        second.weight.mul_(_along(scales, second.weight, axis))
