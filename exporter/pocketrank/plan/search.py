"""A layer's shapes and a cost model in, ranked plans out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import inf, prod
from typing import Literal

from pocketrank.ir import Indices, Spec
from pocketrank.plan import contraction, convolution
from pocketrank.plan.cost import CostModel, estimate_us, outline
from pocketrank.plan.ops import Reshape, Tiled
from pocketrank.plan.plan import Plan, varied
from pocketrank.plan.schedules import Schedule, best_schedules, step_of

Preference = Literal["balanced", "speed", "size"]

SCHEDULES = 8
# Padding that adds more than this share of weights never pays.
MAX_PADDING = 0.8
# From this size on, an activation is worth tiling. Every tile adds to the graph, so they are few.
TILED_ELEMENTS = 2**20
TILE_COUNTS = (4, 16)


@dataclass(frozen=True)
class Request:
    """`layout` is the input's index order. With `any_output_order`, the next layer adapts."""

    spec: Spec
    costs: CostModel
    layout: Indices
    any_output_order: bool = False


def _plans(request: Request, spec: Spec, schedule: Schedule) -> list[Plan]:
    if spec.windows:
        return [convolution.plan_for(spec, request.costs, schedule)]
    plans = contraction.plans_for(
        spec, request.costs, schedule, request.layout, request.any_output_order
    )
    return sorted(plans, key=lambda plan: plan.estimated_us)


def _paddings(spec: Spec, costs: CostModel) -> list[Spec]:
    padded = [spec.padded(multiple) for multiple in costs.rank_multiples]
    worthwhile = [other for other in padded if other.weights <= (1 + MAX_PADDING) * spec.weights]
    return list(dict.fromkeys([spec, *worthwhile]))


def weight_budget(spec: Spec, padded: Spec, prefer: Preference) -> float:
    """Padding is always allowed. Merging may use up what the preference leaves."""
    return max(
        padded.weights, {"size": 0, "balanced": spec.dense_weights / 4, "speed": inf}[prefer]
    )


@lru_cache(maxsize=1024)
def dense_plan(request: Request) -> Plan:
    everything = step_of(request.spec, (), tuple(range(len(request.spec.factors))))
    return _plans(request, request.spec, Schedule((everything,)))[0]


def _whole_plans(request: Request, prefer: Preference) -> list[Plan]:
    family = convolution if request.spec.windows else contraction
    shortlist = []
    for spec in _paddings(request.spec, request.costs):
        cost_of = partial(family.step_cost, spec, request.costs)
        budget = weight_budget(request.spec, spec, prefer)
        found = best_schedules(spec, budget, SCHEDULES, cost_of)
        shortlist += [(schedule, spec, budget) for schedule in found]
    shortlist.sort(key=lambda entry: entry[0].cost)
    plans = [
        plan
        for schedule, spec, budget in shortlist[: 2 * SCHEDULES]
        for plan in _plans(request, spec, schedule)
        if plan.weights <= budget
    ]
    return plans or [dense_plan(request)]


def _tiled_plans(request: Request, prefer: Preference, best: Plan) -> Iterator[Plan]:
    spec, largest = request.spec, max(prod(op.shape) for op in best.ops)
    if spec.windows or spec.rows or spec.dynamic_batch or not request.costs.tiles:
        return
    batch = request.layout[:1]
    if largest < TILED_ELEMENTS or batch != spec.outputs[:1] or batch[0] in spec.holders:
        return
    rows = spec.size(batch)
    divisors = [count for count in range(2, max(TILE_COUNTS) + 1) if rows % count == 0]
    wanted = [limit for limit in TILE_COUNTS if limit * TILED_ELEMENTS <= 4 * largest]
    for count in {max((d for d in divisors if d <= limit), default=1) for limit in wanted} - {1}:
        sizes = tuple(size // count if (n,) == batch else size for n, size in enumerate(spec.sizes))
        for plan in _whole_plans(replace(request, spec=replace(spec, sizes=sizes)), prefer):
            inputs, outputs = (spec.size(side) // count for side in (spec.inputs, spec.outputs))
            tiled = Tiled((count, outputs), (*plan.ops, Reshape((1, outputs))))
            ops = (Reshape((count, inputs)), tiled)
            if not plan.is_dense:
                yield replace(plan, ops=ops, estimated_us=estimate_us(ops, request.costs))


@lru_cache(maxsize=1024)
def ranked_plans(request: Request, prefer: Preference) -> list[Plan]:
    """Best first by the cost model, and the same on every machine."""
    plans = _whole_plans(request, prefer)
    plans += list(_tiled_plans(request, prefer, min(plans, key=lambda plan: plan.estimated_us)))
    distinct: dict[tuple[str, ...], Plan] = {}
    for plan in sorted(plans, key=lambda plan: (plan.estimated_us, plan.weights)):
        distinct.setdefault(tuple(plan.steps()), plan)
    return varied(distinct.values(), lambda plan: outline(plan.ops, request.costs))
