"""Rescales channels so that one int8 step suits them all. The function is unchanged.

A channel's scale is free to move between the weights before it and those after it. Where a stage
has no neighbour to take it, a multiplication in float does.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from pocketrank.graph.norms import has_folded_norms
from pocketrank.graph.ops import BATCH_NORMS, op_name
from pocketrank.graph.passes import needs
from pocketrank.graph.weighted import WeightedOp, weighted_ops
from pocketrank.quantize.ranges import Ranges, Span
from pocketrank.quantize.recipe import Mode
from pocketrank.quantize.stages import aten, narrow_nodes, operands

# A positive factor on a channel passes through these.
_SCALE_FREE = {"relu", "leaky_relu", "dropout"}
_SCALE_FREE_POOLS = {"max_pool2d", "avg_pool2d"}
# Converters fold these, when their other operand is a constant, into a neighbour's weights.
_FOLDABLE = {"add", "sub", "mul", "div", *BATCH_NORMS}
# Rescaling that is not free must shrink the rounding error at least this many times.
_LEAST_GAIN = 2.0
_UNEVEN_OUTPUTS = 8.0


def _along(scales: Tensor, axis: int) -> Tensor:
    """`axis` counts from the end."""
    return scales.reshape(-1, *[1] * (-1 - axis))


def _usable(scales: Tensor) -> Tensor:
    return torch.where(scales.isfinite() & (scales > 0), scales, 1.0)


def balance(weight: Tensor, peaks: Tensor) -> tuple[Tensor, float]:
    """What to divide each input channel by, and how many times that shrinks the rounding error.

    What the inputs gain in evenness the weights lose, so they meet halfway. A channel that adds
    little to the result moves no further than it must: other data may wake it.
    """
    rows, peaks = weight.abs().reshape(*weight.shape[:2], -1).amax(2), peaks.clamp_min(1e-20)
    rows = rows / (rows * peaks).norm(dim=1, keepdim=True).clamp_min(1e-30)
    columns = rows.amax(0).clamp_min(1e-20)
    shares = peaks * columns
    room = shares.clamp_min(shares.mean()).sqrt()
    least, most = peaks / room, room / columns
    scales = _usable((least * most).sqrt().median().clamp(least, most))

    def noise(rows: Tensor, peaks: Tensor) -> Tensor:
        from_inputs = peaks.max() * rows.norm()
        from_weights = rows.amax(1).norm() * peaks.norm() / 3  # Typical values are below the peak.
        return from_inputs.hypot(from_weights)

    gain = noise(rows, peaks) / noise(rows * scales, peaks / scales)
    return _usable(scales * (peaks / scales).max()), float(gain.nan_to_num(1.0))


def _maker(stage: WeightedOp, stages: dict[Node, WeightedOp]) -> WeightedOp | None:
    """The stage that can take this one's input scales, since nothing else reads its output."""
    node = stage.source
    free = _SCALE_FREE | (_SCALE_FREE_POOLS if stage.kind == "conv2d" else set())
    while len(node.users) == 1 and op_name(node) in free:
        node = node.all_input_nodes[0]
    maker = stages.get(node)
    if maker and maker.owns_weights and maker.kind == stage.kind and len(node.users) == 1:
        return maker
    return None


def _divide_outputs(stage: WeightedOp, scales: Tensor) -> None:
    stage.weight.div_(_along(scales, -stage.weight.ndim))
    if stage.bias is not None:
        stage.bias.div_(scales)


class _Editor:
    """Adds float operations next to stages."""

    def __init__(self, module: GraphModule) -> None:
        self.module, self.count = module, 0

    def call(self, target: Any, value: Node, constant: Tensor) -> Node:
        name, self.count = f"equaliser{self.count}", self.count + 1
        self.module.register_buffer(name, constant)
        return self.module.graph.call_function(target, (value, self.module.graph.get_attr(name)))

    def fence(self, value: Node) -> Node:
        """Changes no value, but stops a converter from folding the scales back into the weights."""
        return self.call(aten.maximum.default, value, torch.tensor([torch.finfo().min]))


def _is_foldable(node: Node) -> bool:
    if op_name(node) == "getitem":
        node = node.all_input_nodes[0]
    return op_name(node) in _FOLDABLE and len(operands(node)) < len(node.all_input_nodes)


def _even_input(editor: _Editor, stage: WeightedOp, span: Span, is_fenced: bool) -> None:
    peaks, centres = span.peak, torch.zeros_like(span.low)
    if not stage.is_conv and stage.bias is not None:  # A conv's zero padding would move too.
        middle, radius = (span.high + span.low) / 2, (span.high - span.low) / 2
        # A year or a price can lie far from zero. A constant channel shows too little of itself.
        is_far = (middle.abs() > 4 * radius) & (radius > 0)
        peaks, centres = torch.where(is_far, radius, peaks), torch.where(is_far, middle, 0.0)
    scales, gain = balance(stage.weight, peaks)
    columns = stage.weight.abs().reshape(*stage.weight.shape[:2], -1).amax((0, 2))
    is_centred = bool((columns * span.peak).norm() > _LEAST_GAIN * (columns * peaks).norm())
    if not is_centred:
        scales, gain = balance(stage.weight, span.peak)
    value = stage.source
    with stage.node.graph.inserting_before(stage.node):
        if is_centred and stage.bias is not None:
            stage.bias.add_(stage.weight.double() @ centres.double())
            value = editor.call(aten.sub.Tensor, value, centres)
        if is_centred or gain > _LEAST_GAIN:
            stage.weight.mul_(_along(scales, stage.channel_axis))
            value = editor.call(aten.mul.Tensor, value, _along(1 / scales, stage.channel_axis))
        if is_fenced and _is_foldable(value):
            value = editor.fence(value)
    stage.node.update_arg(0, value)


def _even_output(editor: _Editor, stage: WeightedOp, span: Span) -> None:
    peaks, users = span.peak, list(stage.node.users)
    is_uneven = peaks.max() > _UNEVEN_OUTPUTS * peaks.min()
    if not (is_uneven or any(map(_is_foldable, users))):
        return
    with stage.node.graph.inserting_before(stage.node.next):
        value = editor.fence(stage.node)
        if is_uneven:
            # Small channels get half of the range, so that they clip no sooner than they did.
            scales = _usable(torch.minimum(2 * peaks, peaks.max()))
            _divide_outputs(stage, scales)
            value = editor.call(aten.mul.Tensor, value, _along(scales, stage.channel_axis))
    for user in users:
        user.replace_input_with(stage.node, value)


def _leads_to_stage(node: Node, stages: dict[Node, WeightedOp], narrow: set[Node]) -> bool:
    return any(
        user in stages or (user in narrow and _leads_to_stage(user, stages, narrow))
        for user in node.users
    )


def _follows_stage(node: Node, stages: dict[Node, WeightedOp], narrow: set[Node]) -> bool:
    """Then it has been rounded already."""
    while node in narrow and node not in stages:
        node = (operands(node) or node.all_input_nodes)[0]
    return node in narrow


def has_unshared_biases(module: GraphModule) -> bool:
    biases: list[Any] = [
        op.node.args[2] for op in weighted_ops(module).values() if op.bias is not None
    ]
    owners = [bias.target for bias in biases]
    return len(owners) == len(set(owners))


@torch.no_grad()
@needs(has_folded_norms, has_unshared_biases)
def equalise(module: GraphModule, ranges: Ranges, mode: Mode, folds_scales: bool) -> None:
    """`folds_scales` is for a converter that merges a multiplication into the next weights."""
    stages, editor = weighted_ops(module), _Editor(module)
    narrow = (
        narrow_nodes(module.graph.nodes, stages, lambda _: False) if mode == "static" else set()
    )
    owners = [stage for stage in stages.values() if stage.owns_weights]
    last = [s for s in owners if s.node in narrow and not _leads_to_stage(s.node, stages, narrow)]
    for stage in owners:
        span, maker = ranges.channels[stage.source, stage.channel_axis], _maker(stage, stages)
        is_direct = maker is not None and maker.node is stage.source
        if maker and is_direct and stage.groups == len(stage.weight) == len(span.low):
            scales = _usable(span.peak)
            _divide_outputs(maker, scales)
            stage.weight.mul_(_along(scales, -stage.weight.ndim))
        elif maker and stage.groups == 1:
            scales, gain = balance(stage.weight, span.peak)
            if is_direct or gain > _LEAST_GAIN:
                _divide_outputs(maker, scales)
                stage.weight.mul_(_along(scales, stage.channel_axis))
        elif stage.groups == 1 and not _follows_stage(stage.source, stages, narrow):
            _even_input(editor, stage, span, folds_scales)
    for stage in last:
        _even_output(editor, stage, ranges.channels[stage.node, stage.channel_axis])
    module.recompile()
