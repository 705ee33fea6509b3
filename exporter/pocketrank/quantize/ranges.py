"""What a graph's values span on some inputs, and how much work each stage does."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from pocketrank.graph.ops import LOOKUPS, LOOPS, MATMULS
from pocketrank.graph.run import Cursor
from pocketrank.graph.weighted import WeightedOp, weighted_ops
from pocketrank.quantize.stages import Samples, is_real


@dataclass(frozen=True)
class Span:
    low: Tensor
    high: Tensor

    @property
    def peak(self) -> Tensor:
        return torch.maximum(self.low.abs(), self.high.abs())


def _widened(span: Span | None, low: Tensor, high: Tensor) -> Span:
    return Span(low, high) if span is None else Span(span.low.fmin(low), span.high.fmax(high))


@dataclass
class Ranges:
    # Of every floating-point value.
    whole: dict[Node, Span] = field(default_factory=dict)
    # Of the inputs and outputs of affine stages, by their channel axis.
    channels: dict[tuple[Node, int], Span] = field(default_factory=dict)
    # The largest magnitude on the first input alone.
    first_peak: dict[Node, float] = field(default_factory=dict)
    # The inputs, by number, on which each value was lowest and highest.
    extremes: dict[tuple[Node, bool], int] = field(default_factory=dict)
    # Multiply-adds for one input.
    work: dict[Node, int] = field(default_factory=dict)


def _work(stage: WeightedOp, output: Any) -> int:
    if stage.kind in LOOKUPS:
        return 0
    if stage.kind in LOOPS:
        states = output if isinstance(output, Tensor) else output[0]
        return stage.size * states.shape[:-1].numel()
    inner = stage.weight.shape[-2] if stage.kind in MATMULS else stage.weight[0].numel()
    return int(output.numel() * inner)


@torch.no_grad()
def measure_ranges(module: GraphModule, samples: Samples) -> Ranges:
    ranges, stages, axes = Ranges(), weighted_ops(module), defaultdict(set)
    for stage in stages.values():
        for node in (stage.source, stage.node) if stage.is_affine else ():
            axes[node].add(stage.channel_axis)

    def watch(number: int, node: Node, value: Any) -> Any:
        if node in stages:
            ranges.work.setdefault(node, _work(stages[node], value))
        if not is_real(value) or (node.op == "get_attr" and node in ranges.whole):
            return value
        span = Span(*value.aminmax())
        whole = ranges.whole[node] = _widened(ranges.whole.get(node), span.low, span.high)
        for is_high, is_record in enumerate((span.low == whole.low, span.high == whole.high)):
            if is_record:
                ranges.extremes[node, bool(is_high)] = number
        ranges.first_peak.setdefault(node, float(span.peak))
        for axis in axes.get(node, ()):
            rows = value.movedim(axis, 0).reshape(value.shape[axis], -1)
            known = ranges.channels.get((node, axis))
            ranges.channels[node, axis] = _widened(known, rows.amin(1), rows.amax(1))
        return value

    for number, sample in enumerate(samples):
        Cursor(module, sample, partial(watch, number)).finish()
    return ranges
