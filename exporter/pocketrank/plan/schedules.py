"""Which factors to merge, and in what order to apply them. Layout is settled later."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import nsmallest

from pocketrank.ir import Indices, Spec


@dataclass(frozen=True)
class Step:
    """One constant, made of `factors`, applied to the activation.

    Of the constant's indices, the activation loses `summed`, shares `kept` and gains `made`.
    `taps` slide over it and `rows` are picked by the token. `passing` are the activation's others.
    """

    factors: tuple[int, ...]
    summed: frozenset[int]
    kept: frozenset[int]
    made: frozenset[int]
    passing: frozenset[int]
    taps: frozenset[int]
    rows: Indices
    is_first: bool

    def weights(self, spec: Spec) -> int:
        return spec.size((*self.summed, *self.kept, *self.made, *self.taps, *self.rows))


@dataclass(frozen=True)
class Schedule:
    steps: tuple[Step, ...] = ()
    cost: float = 0.0
    weights: int = 0


def step_of(spec: Spec, done: tuple[int, ...], group: tuple[int, ...]) -> Step:
    def held_by(factors: tuple[int, ...]) -> frozenset[int]:
        return frozenset(index for factor in factors for index in spec.factors[factor])

    waiting = tuple(f for f in range(len(spec.factors)) if f not in done and f not in group)
    held, needed = held_by(group), held_by(waiting) | set(spec.outputs)
    apart = {*spec.taps, *spec.rows}
    used_up = held_by(done) - held - needed
    live = (held_by(done) | set(spec.inputs)) - used_up - apart
    return Step(
        factors=group,
        summed=(live & held) - needed,
        kept=live & held & needed,
        made=(held & needed) - live - apart,
        passing=live - held,
        taps=held & set(spec.taps),
        rows=tuple(index for index in spec.rows if index in held),
        is_first=not done,
    )


def factor_orders(spec: Spec) -> list[tuple[int, ...]]:
    """Line the factors up so that those worth merging, or applying in turn, are neighbours."""
    numbers = range(len(spec.factors))
    entering = [index for index in (*spec.inputs, *spec.rows) if index not in spec.outputs]
    depth = dict.fromkeys(entering, 0)
    for level in numbers:
        reached = [f for f in spec.factors if any(depth.get(index) == level for index in f)]
        depth = {index: level + 1 for factor in reached for index in factor} | depth

    def place(number: int, direction: int) -> tuple[int, ...]:
        factor = spec.factors[number]
        if inputs := [entering.index(index) for index in factor if index in entering]:
            return (0, min(inputs))
        made = [index for index in factor if index in spec.outputs and index not in spec.inputs]
        if made:
            return (2, direction * min(map(spec.outputs.index, made)))
        return (1, min((depth.get(index, 0) for index in factor), default=0), direction * number)

    orders = [tuple(sorted(numbers, key=lambda n: place(n, direction))) for direction in (1, -1)]
    return list(dict.fromkeys([*orders, tuple(numbers)]))


def _extensions(start: int, end: int, count: int) -> Iterator[tuple[int, int, slice]]:
    if start == end:
        yield from ((a, b, slice(a, b)) for a in range(count) for b in range(a + 1, count + 1))
    else:
        yield from ((a, end, slice(a, start)) for a in range(start))
        yield from ((start, b, slice(end, b)) for b in range(end + 1, count + 1))


def best_schedules(
    spec: Spec, budget: float, keep: int, cost_of: Callable[[Step], float | None]
) -> list[Schedule]:
    """The cheapest schedules within a budget of weights. `cost_of` gives None for a bad step.

    The factors applied so far always form one stretch of an order, which may start anywhere and
    grow in both directions. That keeps the search polynomial in the number of factors.
    """
    count = len(spec.factors)
    found: dict[tuple[frozenset[int], ...], Schedule] = {}
    for order in factor_orders(spec):
        partial: dict[tuple[int, int], list[Schedule]] = defaultdict(list, {(0, 0): [Schedule()]})
        stretches = [
            (a, a + length) for length in range(1, count) for a in range(count - length + 1)
        ]
        for start, end in [(0, 0), *stretches]:
            known = partial.pop((start, end), [])
            if not known:
                continue
            # The lightest stays in, or the budget could leave no way to finish.
            lightest = min(known, key=lambda schedule: schedule.weights)
            known = nsmallest(keep, known, key=lambda schedule: schedule.cost)
            known += [lightest] if lightest not in known else []
            for new_start, new_end, group in _extensions(start, end, count):
                step = step_of(spec, order[start:end], order[group])
                weights = step.weights(spec)
                if weights > budget or (cost := cost_of(step)) is None:
                    continue
                partial[new_start, new_end] += [
                    Schedule((*so_far.steps, step), so_far.cost + cost, so_far.weights + weights)
                    for so_far in known
                    if so_far.weights + weights <= budget
                ]
        for schedule in partial[0, count]:
            found.setdefault(tuple(frozenset(step.factors) for step in schedule.steps), schedule)
    return nsmallest(keep, found.values(), key=lambda schedule: schedule.cost)
