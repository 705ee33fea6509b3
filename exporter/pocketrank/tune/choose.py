"""Chooses a plan for every layer of a program."""

from dataclasses import dataclass
from functools import cache

from pocketbench.progress import Progress
from pocketrank.capture.program import Program
from pocketrank.capture.regions import Layer
from pocketrank.plan.cost import CostModel
from pocketrank.plan.ops import Transpose, untiled
from pocketrank.plan.plan import Plan
from pocketrank.plan.search import Preference, Request, dense_plan, ranked_plans
from pocketrank.tune.timer import ROUNDS, Timer

MAX_CANDIDATES = 32
# The cost model is seldom wrong by more than this.
MAX_ESTIMATE_RATIO = 2.0
# Slow layers get fewer candidates, so that one round of all of them stays near this.
ROUND_US = 60_000
# Large weights flatter themselves when timed alone, with the cache to themselves.
TIE = 1.015
FINALISTS, CLOSE = 5, 1.1
THREADED_US, POOR_SCALING = 300, 0.9


@dataclass(frozen=True)
class Choice:
    """`fastest_us` is what any plan could reach, as under `prefer="speed"`."""

    plan: Plan
    dense: Plan
    microseconds: float
    dense_us: float
    fastest_us: float
    tuned_on: str | None = None
    dense_was_timed: bool = False


def _shortlist(plans: list[Plan], most: int) -> list[Plan]:
    best = plans[0].estimated_us
    close = [plan for plan in plans if plan.estimated_us <= MAX_ESTIMATE_RATIO * best]
    return close[: max(3, min(most, int(ROUND_US / best)))]


def _timed(timer: Timer, plans: list[Plan], threads: int = 1) -> dict[Plan, float]:
    rounds = ROUNDS if plans[0].estimated_us < ROUND_US and threads == 1 else 2
    times = timer.microseconds([plan.ops for plan in plans], rounds, threads)
    return {plan: time for plan, time in zip(plans, times, strict=True) if time is not None}


def _winner(timer: Timer, times: dict[Plan, float]) -> Plan:
    """Where a model's memory lands changes its time by a few percent, so close plans load again."""
    ranked = sorted(times, key=times.__getitem__)
    close = [plan for plan in ranked[:FINALISTS] if times[plan] <= CLOSE * times[ranked[0]]]
    again = _timed(timer, close) if len(close) > 1 else {}
    scores = {plan: times[plan] + again.get(plan, times[plan]) for plan in close}
    transposes = any(isinstance(op, Transpose) for plan in close for op in untiled(plan.ops))
    if again and transposes and times[close[0]] > THREADED_US:
        # Some transposes run slower on two threads than on one. Such a plan loses a close call.
        for plan, time in _timed(timer, close, threads=2).items():
            scores[plan] += max(0.0, time - times[plan] * POOR_SCALING)
    tied = [plan for plan in close if scores[plan] <= TIE * min(scores.values())]
    return min(tied, key=lambda plan: (plan.weights, scores[plan]))


def choose(request: Request, prefer: Preference, timer: Timer | None) -> Choice:
    dense = dense_plan(request)
    allowed, unlimited = ranked_plans(request, prefer), ranked_plans(request, "speed")
    best = allowed[0]
    if timer and len(request.spec.factors) > 1 and timer.backend.can_probe(best.ops):
        candidates = _shortlist(allowed, MAX_CANDIDATES)
        # Timed only so that the report can say what dense, or another preference, would give.
        rivals = [
            plan
            for plan in (*unlimited[:3], dense)
            if plan.estimated_us <= 2 * MAX_ESTIMATE_RATIO * best.estimated_us
        ]
        times = _timed(timer, list(dict.fromkeys(candidates + rivals)))
        eligible = {plan: times[plan] for plan in times if plan in candidates or prefer == "speed"}
        if eligible:
            best = _winner(timer, eligible)
            dense_us = times.get(dense, dense.estimated_us * times[best] / best.estimated_us)
            where = timer.runner.name
            return Choice(
                best, dense, times[best], dense_us, min(times.values()), where, dense in times
            )
    fastest = min(plan.estimated_us for plan in (best, unlimited[0], dense))
    return Choice(best, dense, best.estimated_us, dense.estimated_us, fastest)


def choose_plans(
    program: Program,
    costs: CostModel,
    prefer: Preference,
    timer: Timer | None,
    progress: Progress = lambda _: None,
) -> dict[Layer, Choice]:
    """In order: a layer that feeds another skips its last transpose, and the next one adapts."""
    producers = {layer.producer for layer in program.layers}
    choose_once = cache(lambda request: choose(request, prefer, timer))
    choices: dict[Layer, Choice] = {}
    for layer in program.layers:
        if timer and len(layer.spec.factors) > 1:
            progress(f"Tuning {layer.name} for {timer.backend.format.title}")
        layout = layer.spec.inputs
        if layer.producer:
            arriving = choices[layer.producer].plan.layout
            layout = tuple(index for given in arriving for index in layer.from_producer[given])
        choices[layer] = choose_once(Request(layer.spec, costs, layout, layer in producers))
    return choices


def dense_plans(program: Program, costs: CostModel) -> dict[Layer, Plan]:
    return {
        layer: dense_plan(Request(layer.spec, costs, layer.spec.inputs)) for layer in program.layers
    }
