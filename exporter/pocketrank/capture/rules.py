"""What each linear ATen operation does to a symbolic network."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from pocketrank.capture.network import Factor, Mismatch, Network, Slide, contract
from pocketrank.capture.shapes import shape_of
from pocketrank.graph.norms import has_statistics, scale_and_offset
from pocketrank.graph.ops import BATCH_NORMS, PERMUTES, RESHAPES, named_arguments, op_name
from pocketrank.ir import Window

CONVS = {"conv1d", "conv2d", "convolution"}
CONTRACTIONS = {"einsum", "tensordot", "matmul", "mm", "bmm", "mv", "linear", "addmm", *CONVS}


def is_reshape(node: Node) -> bool:
    """Whether the node keeps its first argument's elements, their order and their type."""
    if op_name(node) not in RESHAPES or not isinstance(source := node.args[0], Node):
        return False
    try:
        same_count = torch.Size(shape_of(node)).numel() == torch.Size(shape_of(source)).numel()
    except Mismatch:
        return False
    return same_count and node.meta["val"].dtype == source.meta["val"].dtype


@dataclass
class Call:
    """One node, with ways to see its arguments as networks or as real constants."""

    node: Node
    network: Callable[[Any], Network]
    value: Callable[[Any], Tensor]

    def apply(self) -> Network:
        name = op_name(self.node)
        if is_reshape(self.node):
            return self.network(self.node.args[0]).reshape(shape_of(self.node))
        if name not in RULES:
            raise Mismatch("an operation that cannot be part of a factorized layer")
        return RULES[name](self, *named_arguments(self.node).values())


def _trailing(rank: int) -> list[int]:
    return list(range(-rank, 0))


def _product(operands: list[Network], terms: list[Any], output: Sequence[Hashable]) -> Network:
    # A bias ends a layer. Going on would treat two ordinary layers as factors of one.
    if any(operand.biases for operand in operands):
        raise Mismatch("a contraction after a bias")
    return contract(operands, terms, output)


def _add_bias(network: Network, bias: Tensor) -> Network:
    if network.source is None or bias.dim() > len(network.axes):
        raise Mismatch("a sum of constants")
    indices: list[int] = []
    for size, axis in zip(reversed(bias.shape), reversed(network.axes), strict=False):
        if size not in (1, network.size(axis)):
            raise Mismatch("a bias that broadcasts the activation")
        indices[:0] = axis if size > 1 else []
    network.biases.append(Factor(bias, indices))
    return network


def _per_channel(network: Network, vector: Tensor) -> Tensor:
    return vector.reshape(-1, *[1] * (len(network.axes) - 2))


def _permute(call: Call, tensor: Node, *arguments: Any) -> Network:
    network = call.network(tensor)
    # Distinct strides on a tensor without data show where each axis goes.
    rank = len(network.axes)
    marked = torch.empty_strided([2] * rank, list(range(1, rank + 1)), device="meta")
    moved = call.node.target(marked, *arguments)  # type: ignore[operator]
    return network.permute(stride - 1 for stride in moved.stride())


def _einsum(call: Call, equation: str, tensors: list[Node], *_: Any) -> Network:
    operands = list(map(call.network, tensors))
    left, arrow, right = equation.replace(" ", "").partition("->")

    def labels(term: str, rank: int) -> list[Hashable]:
        head, dots, tail = term.partition("...")
        return [*head, *_trailing(rank - len(head + tail) if dots else 0), *tail]

    terms = [labels(t, len(o.axes)) for t, o in zip(left.split(","), operands, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return _product(operands, terms, labels(right, len(shape_of(call.node))))


def _tensordot(call: Call, first: Node, second: Node, ours: Any, theirs: Any) -> Network:
    operands = [call.network(first), call.network(second)]
    terms = [[(side, axis) for axis in range(len(o.axes))] for side, o in enumerate(operands)]
    for our_axis, their_axis in zip(ours, theirs, strict=True):
        terms[1][their_axis] = terms[0][our_axis]
    both = terms[0] + terms[1]
    return _product(operands, terms, [label for label in both if both.count(label) == 1])


def _matmul(call: Call, first: Node, second: Node) -> Network:
    left, right = call.network(first), call.network(second)
    rows, columns = ["row"][: len(left.axes) - 1], ["column"][: len(right.axes) - 1]
    batches = [_trailing(len(operand.axes) - 2) for operand in (left, right)]
    terms = [[*batches[0], *rows, "inner"], [*batches[1], "inner", *columns]]
    return _product([left, right], terms, [*max(batches, key=len), *rows, *columns])


def _addmm(call: Call, bias: Node, first: Node, second: Node, beta: Any, alpha: Any) -> Network:
    if alpha != 1:
        raise Mismatch("a scaled addmm")
    return _add_bias(_matmul(call, first, second), beta * call.value(bias))


def _linear(call: Call, tensor: Node, weight: Node, bias: Node | None) -> Network:
    network, matrix = call.network(tensor), call.network(weight)
    batch, out = _trailing(len(network.axes) - 1), ["out"][: len(matrix.axes) - 1]
    result = _product([network, matrix], [[*batch, "in"], [*out, "in"]], [*batch, *out])
    return result if bias is None else _add_bias(result, call.value(bias))


def _scaled(first: Network, second: Network) -> Network:
    terms = [_trailing(len(first.axes)), _trailing(len(second.axes))]
    count = len(first.factors if first.source is not None else second.factors)
    result = contract([first, second], terms, max(terms, key=len))
    if result.biases:
        if len(result.factors) > count + 1:
            raise Mismatch("a factorized scale after a bias")
        scale = result.factors[-1]
        result.biases = [result.combine(torch.mul, bias, scale) for bias in result.biases]
    return result


def _mul(call: Call, first: Node, second: Any) -> Network:
    return _scaled(call.network(first), call.network(second))


def _div(call: Call, first: Node, second: Any, rounding: Any = None) -> Network:
    if rounding is not None:
        raise Mismatch("a rounded division")
    return _scaled(call.network(first), Network.constant(1 / call.value(second)))


def _add(call: Call, first: Node, second: Any, alpha: Any = 1) -> Network:
    if op_name(call.node) == "sub":
        return _add_bias(call.network(first), -alpha * call.value(second))
    try:
        tensor, bias = first, alpha * call.value(second)
    except Mismatch:
        if alpha != 1:
            raise
        tensor, bias = second, call.value(first)
    return _add_bias(call.network(tensor), bias)


def _sum(call: Call, tensor: Node, axes: Any = None, *_: Any) -> Network:
    network = call.network(tensor)
    if not isinstance(axes, Sequence) or not axes or network.biases:
        raise Mismatch("a full sum, or a sum over a bias")
    for axis in axes:
        network.axes[axis] = []
    return network.reshape(shape_of(call.node))


def _batch_norm(call: Call, tensor: Node, *_: Any) -> Network:
    if not has_statistics(call.node):
        raise Mismatch("a batch norm without running statistics")
    scale, offset = scale_and_offset(call.node, call.value)
    network = call.network(tensor)
    network = _scaled(network, Network.constant(_per_channel(network, scale)))
    return _add_bias(network, _per_channel(network, offset))


def _conv_windows(call: Call, kernel: Sequence[int]) -> list[Window]:
    named = named_arguments(call.node)

    def per_axis(name: str) -> list[int]:
        values = [named[name]] if isinstance(named[name], int) else list(named[name])
        return (values * len(kernel))[: len(kernel)]

    if isinstance(named["padding"], str):
        reach = [(size - 1) * gap for size, gap in zip(kernel, per_axis("dilation"), strict=True)]
        if named["padding"] == "same" and any(span % 2 for span in reach):
            raise Mismatch("padding on one side only")
        named["padding"] = [span // 2 * (named["padding"] == "same") for span in reach]
    settings = zip(per_axis("stride"), per_axis("padding"), per_axis("dilation"), strict=True)
    return [Window(stride=s, padding=p, dilation=d) for s, p, d in settings]


def _conv(call: Call, tensor: Node, weight: Node, bias: Node | None, *_: Any) -> Network:
    named = named_arguments(call.node)
    network, kernel = call.network(tensor), call.network(weight)
    if named.get("transposed") or network.source is None or len(network.axes) != len(kernel.axes):
        raise Mismatch("a transposed or unbatched conv, or a conv of a constant")
    groups = named["groups"]
    (batch, _channels, *extents), (outputs, inputs, *taps) = shape_of(tensor), shape_of(weight)
    network.reshape([batch, groups, inputs, *extents])
    kernel.reshape([groups, outputs // groups, inputs, *taps])
    axes, tap_axes = [("axis", n) for n in range(len(taps))], [("tap", n) for n in range(len(taps))]
    terms = [["batch", "group", "in", *axes], ["group", "out", "in", *tap_axes]]
    result = _product([network, kernel], terms, ["batch", "group", "out", *axes, *tap_axes])
    shape = shape_of(call.node)
    for place, window in enumerate(_conv_windows(call, taps), start=3):
        tap = result.axes.pop(3 + len(taps))
        if tap or (window.stride, window.padding) != (1, 0):
            slid = result.new_axis(shape[place - 1])
            result.slides.append(Slide(result.axes[place], tap, list(slid), window))
            result.axes[place] = slid
    result = replace(result.reshape(shape), convolutional=True)
    return result if bias is None else _add_bias(result, _per_channel(result, call.value(bias)))


def _embedding(call: Call, weight: Node, ids: Node, *_: Any) -> Network:
    # A padded table is cut to the vocabulary's size; the rows that remain keep their numbers.
    if op_name(weight) == "slice":
        cut = named_arguments(weight)
        weight = (
            cut["self"] if (cut["dim"], cut["start"] or 0, cut["step"]) == (0, 0, 1) else weight
        )
    table, tokens = call.network(weight), call.network(ids)
    if tokens.source is None:
        raise Mismatch("constant token ids")
    batch = _trailing(len(tokens.axes))
    result = _product([tokens, table], [batch, ["row", "column"]], [*batch, "column", "row"])
    result.rows = result.axes.pop()
    return result


RULES: dict[str, Callable[..., Network]] = {
    **dict.fromkeys(PERMUTES, _permute),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv"), _matmul),
    **dict.fromkeys(CONVS, _conv),
    **dict.fromkeys(BATCH_NORMS, _batch_norm),
    "einsum": _einsum,
    "tensordot": _tensordot,
    "addmm": _addmm,
    "linear": _linear,
    "embedding": _embedding,
    "mul": _mul,
    "div": _div,
    "add": _add,
    "sub": _add,
    "sum": _sum,
}
