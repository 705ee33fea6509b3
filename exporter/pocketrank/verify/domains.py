"""What each input can hold, as far as the example and the graph show it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.fx import Node

from pocketbench.errors import PocketError
from pocketrank.capture.program import Program
from pocketrank.graph.ops import PERMUTES, RESHAPES, op_name

LARGEST_INT32 = 2**31 - 1
# Hashed ids have no end, so they are drawn up to the size of the largest vocabularies.
_HASHED_IDS = 2**18
_INDEX_PLACES = {"embedding": 1, "embedding_bag": 1, "one_hot": 0, "index": 1, "index_select": 2}
_MOVES = {*RESHAPES, *PERMUTES}
_ARITHMETIC = {
    *("add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "fmod", "clamp", "abs"),
    *("neg", "pow", "sum", "where", "masked_fill", "minimum", "maximum", "floor", "round"),
    *("slice", "select", "cat", "stack", "roll", "pad", "flip", "clamp_min", "clamp_max"),
    *("bitwise_xor", "bitwise_and", "__xor__", "__and__", "__lshift__", "__rshift__"),
}


@dataclass(frozen=True)
class Domain:
    """A mask takes only the values `low` and `high`; ids and counts take those between them."""

    kind: Literal["real", "mask", "ids", "counts"]
    low: float = 0
    high: float = 0


def _lookups(source: Node, through: set[str]) -> list[Node]:
    """The operations that take their indices from this value."""
    found, pending, seen = [], [source], {source}
    while pending:
        node = pending.pop()
        for user in node.users:
            place = _INDEX_PLACES.get(op_name(user))
            indices = None if place is None else user.args[place]
            if node in (indices if isinstance(indices, list) else [indices]):
                found.append(user)
            elif op_name(user) in through and user not in seen:
                seen.add(user)
                pending.append(user)
    return found


def _largest_id(node: Node, known: int, runs_with: Callable[[int], bool]) -> int:
    tables = [lookup for lookup in _lookups(node, _MOVES) if op_name(lookup) == "embedding"]
    rows = [len(table.all_input_nodes[0].meta["val"]) for table in tables]
    if rows and runs_with(min(rows) - 1):
        return min(rows) - 1
    dtype = node.meta["val"].dtype
    refused = 2**24 if dtype.is_floating_point else min(LARGEST_INT32, torch.iinfo(dtype).max)
    if runs_with(refused):
        return max(known, min(refused, max(_HASHED_IDS, 4 * known)))
    while refused - known > 1:
        middle = (known + refused) // 2
        known, refused = (middle, refused) if runs_with(middle) else (known, middle)
    return known


def _domain(node: Node, values: Tensor, runs_with: Callable[[int], bool]) -> Domain:
    if values.dtype == torch.bool or not values.numel():
        return Domain("mask", 0, 1)
    low, high = values.min().item(), values.max().item()
    is_two_valued = bool(((values == low) | (values == high)).all())
    as_mask = Domain("mask", *((low, high) if low < high else (0, high or 1)))
    if is_two_valued and "mask" in node.name:
        return as_mask
    is_whole = not values.is_floating_point() or bool((values.frac() == 0).all())
    if is_whole and _lookups(node, _MOVES | _ARITHMETIC):
        return Domain("ids", min(0, low), _largest_id(node, int(high), runs_with))
    if values.is_floating_point():
        return as_mask if is_two_valued and low < high and values.numel() > 2 else Domain("real")
    if values.dtype == torch.uint8 and high > 1:
        return Domain("counts", 0, 255)
    return Domain("mask", 0, 1) if low >= 0 and high <= 1 else Domain("counts", low, high)


def input_domains(program: Program, samples: Sequence[Sequence[Tensor]]) -> list[Domain]:
    example = program.reference.example

    def runs_with(place: int, number: int) -> bool:
        inputs = [*example[:place], torch.full_like(example[place], number), *example[place + 1 :]]
        try:
            program.reference(inputs)
        except PocketError:
            return False
        return True

    nodes = program.trace.module.graph.find_nodes(op="placeholder")
    seen = [torch.stack(parts) for parts in zip(example, *samples, strict=True)]
    return [_domain(node, seen[n], partial(runs_with, n)) for n, node in enumerate(nodes)]
