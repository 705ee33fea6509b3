"""The operations that can carry out one step of a contraction, given the activation's layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from pocketrank.ir import Indices, Spec
from pocketrank.plan.cost import CostModel
from pocketrank.plan.ops import Conv, Gather, Linear, Op, Reshape, Scale, Weight
from pocketrank.plan.schedules import Step
from pocketrank.plan.transposes import reorder


@dataclass(frozen=True)
class Move:
    """`channels` are the indices along the last operation's output channels."""

    ops: list[Op]
    layout: Indices
    channels: Indices


def _peel(layout: Indices, members: frozenset[int]) -> tuple[Indices, Indices]:
    """Split off the longest tail of `layout` that lies within `members`."""
    cut = len(layout)
    while cut and layout[cut - 1] in members:
        cut -= 1
    return layout[:cut], layout[cut:]


def _among(layout: Indices, members: frozenset[int]) -> Indices:
    return tuple(index for index in layout if index in members)


def _channels_last(spec: Spec, step: Step, layout: Indices, made: Indices) -> Move | None:
    """Matches (batch, height, width, kept, inner). A full-height kernel sums the height."""
    rest, inner = _peel(layout, step.summed)
    rest, kept = _peel(rest, step.kept)
    rest, width = _peel(rest, step.passing)
    batch, height = _peel(rest, step.summed)
    if len(kept) < len(step.kept) or len(inner + height) < len(step.summed):
        return None
    if spec.dynamic_batch and not batch:
        batch, width = width, ()
    rows, channels = batch + width, kept + made
    op: Op
    if not kept and not height:
        weight = Weight(step.factors, made + inner, spec.shape(made, inner))
        before, op = spec.shape(rows, inner), Linear(spec.shape(rows, made), weight)
    elif not step.summed:
        channels = made + kept
        weight = Weight(step.factors, channels, spec.shape((), made, kept))
        before, op = spec.shape(rows, (), kept), Scale(spec.shape(rows, made, kept), weight)
    else:
        shape = spec.shape(channels, inner, height, ())
        before = spec.shape(batch, height, width, kept + inner)
        op = Conv(
            spec.shape(batch, (), width, channels),
            Weight(step.factors, channels + inner + height, shape),
            groups=spec.size(kept),
            channels_last=True,
        )
    return Move([Reshape(before), op], rows + channels, channels)


def _channels_first(spec: Spec, step: Step, layout: Indices, made: Indices) -> Move | None:
    """Matches (batch, inner, width), which a 1x1 conv takes as it stands."""
    rest, width = _peel(layout, step.passing)
    batch, inner = _peel(rest, step.summed)
    if step.kept or not width or not inner or len(inner) < len(step.summed):
        return None
    weight = Weight(step.factors, made + inner, spec.shape(made, inner, (), ()))
    ops: list[Op] = [
        Reshape(spec.shape(batch, inner, (), width)),
        Conv(spec.shape(batch, made, (), width), weight),
    ]
    return Move(ops, batch + made + width, made)


def _gather(spec: Spec, step: Step, layout: Indices, made: Indices, costs: CostModel) -> Move:
    tokens = spec.inputs
    kept, inner = _among(layout, step.kept), _among(layout, step.summed)
    rows = tuple(index for index in _among(layout, step.passing) if index not in tokens)
    columns = kept + inner + made
    weight = Weight(step.factors, step.rows + columns, spec.shape(step.rows, columns))
    divisor = spec.size(spec.rows[spec.rows.index(step.rows[-1]) + 1 :])
    if step.is_first:
        gather = Gather(spec.shape(tokens, made), weight, divisor, (), contracts=False)
        return Move([Reshape(spec.shape(tokens)), gather], tokens + made, made)
    if inner:
        groups = [tokens, kept] if kept else [tokens]
        before, operand, after = (
            [*groups, rows, inner],
            [*groups, inner, made],
            [*groups, rows, made],
        )
    else:
        before, operand = [tokens, rows, kept, ()], [tokens, (), kept, made]
        after = [tokens, rows, kept, made]
        if not made:
            before, operand, after = before[:3], operand[:3], after[:3]
    gather = Gather(spec.shape(*after), weight, divisor, spec.shape(*operand), bool(inner))
    ops = [*reorder(spec, layout, sum(before, ()), costs), Reshape(spec.shape(*before)), gather]
    return Move(ops, sum(after, ()), made)


def _made_orders(spec: Spec, step: Step) -> list[Indices]:
    modes = _among(spec.outputs, step.made)
    bonds = tuple(sorted(step.made.difference(modes)))
    cuts = range(len(bonds) + 1) if len(bonds) <= 2 else (0, len(bonds))
    orders = [order[:cut] + modes + order[cut:] for order in (bonds, bonds[::-1]) for cut in cuts]
    return list(dict.fromkeys(orders))


def _arrangements(spec: Spec, step: Step, layout: Indices, costs: CostModel) -> list[Indices]:
    """Layouts one transpose away that may suit the step."""
    passing, kept, summed = (
        _among(layout, part) for part in (step.passing, step.kept, step.summed)
    )
    found = [passing + kept + summed, passing + summed + kept]
    batch = next((n for n, i in enumerate(layout) if i in spec.holders), len(layout))
    first = next((n for n, i in enumerate(layout) if i not in step.passing), len(layout))
    for end, (index, following) in enumerate(pairwise(layout), start=1):
        if index not in step.passing and following not in step.summed - step.kept:
            for start in {0, min(batch, first), first} if end > first else ():
                found.append(layout[:start] + layout[end:] + layout[start:end])
    if not costs.channels_last:
        found += [summed + passing, passing[:batch] + summed + passing[batch:]] if not kept else []
    fixed = layout[:1] if spec.dynamic_batch else ()
    return [a for a in dict.fromkeys(found) if a != layout and a[: len(fixed)] == fixed]


def moves(spec: Spec, step: Step, layout: Indices, costs: CostModel) -> Iterator[Move]:
    orders = _made_orders(spec, step)
    if step.rows:
        yield from (_gather(spec, step, layout, made, costs) for made in orders)
        return
    matchers = [_channels_last] if costs.channels_last else [_channels_last, _channels_first]
    for arranged in (layout, *_arrangements(spec, step, layout, costs)):
        reordering = None
        for matcher in matchers:
            for made in orders:
                move = matcher(spec, step, arranged, made)
                if move is None:
                    break
                last = move.ops[-1]
                sums_height = isinstance(last, Conv) and last.channels_last and last.groups == 1
                if sums_height and not costs.channels_last:
                    break
                if reordering is None:
                    reordering = reorder(spec, layout, arranged, costs)
                yield Move(reordering + move.ops, move.layout, move.channels)
