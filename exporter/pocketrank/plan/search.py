"""A layer's shapes and a target in, ranked plans out."""

from dataclasses import dataclass
from functools import lru_cache, partial
from math import inf
from typing import Literal

from pocketrank.ir import Indices, Spec
from pocketrank.plan import contraction, convolution
from pocketrank.plan.cost import Target
from pocketrank.plan.plan import Plan
from pocketrank.plan.schedules import Schedule, best_schedules, step_of

Preference = Literal["balanced", "speed", "size"]

SCHEDULES = 8
PLANS_PER_SCHEDULE = 3
# Padding that adds more than this share of weights never pays.
MAX_PADDING = 0.8


@dataclass(frozen=True)
class Request:
    """`layout` is the input's index order. With `any_output_order`, the next layer adapts."""

    spec: Spec
    target: Target
    layout: Indices
    any_output_order: bool = False


def _plans(request: Request, spec: Spec, schedule: Schedule) -> list[Plan]:
    if spec.windows:
        return [convolution.plan_for(spec, request.target, schedule)]
    plans = contraction.plans_for(
        spec, request.target, schedule, request.layout, request.any_output_order
    )
    return sorted(plans, key=lambda plan: plan.estimated_us)[:PLANS_PER_SCHEDULE]


def _paddings(spec: Spec, target: Target) -> list[Spec]:
    padded = [spec.padded(multiple) for multiple in target.rank_multiples]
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


@lru_cache(maxsize=1024)
def ranked_plans(request: Request, prefer: Preference) -> list[Plan]:
    """Best first by the cost model, and the same on every machine."""
    family = convolution if request.spec.windows else contraction
    shortlist = []
    for spec in _paddings(request.spec, request.target):
        cost_of = partial(family.step_cost, spec, request.target)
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
    distinct: dict[tuple[str, ...], Plan] = {}
    for plan in sorted(plans, key=lambda plan: (plan.estimated_us, plan.weights)):
        distinct.setdefault(tuple(plan.steps()), plan)
    return list(distinct.values()) or [dense_plan(request)]
