"""Plans for linear layers and embeddings: a beam search over layouts, along each schedule."""

from dataclasses import dataclass

from pocketrank.ir import Indices, Spec
from pocketrank.plan.affine import with_affine
from pocketrank.plan.cost import DEPTHWISE_TAP, SHUFFLE, CostModel, estimate_us, matmul_ns, outline
from pocketrank.plan.moves import Move, moves
from pocketrank.plan.plan import Plan, varied
from pocketrank.plan.schedules import Schedule, Step
from pocketrank.plan.transposes import reorder

BEAM = 12


def step_cost(spec: Spec, costs: CostModel, step: Step) -> float | None:
    """A guess that ignores layout, good enough to shortlist schedules."""
    if spec.rows:
        digits = [spec.rows.index(index) for index in step.rows]
        if (step.is_first and not digits) or (digits and digits[-1] - digits[0] >= len(digits)):
            return None
    rows, groups = spec.size(step.passing), spec.size(step.kept)
    inner, made = spec.size(step.summed), spec.size(step.made)
    if step.kept and not (step.summed and step.made):
        work = DEPTHWISE_TAP * rows * groups * inner * made
    else:
        work = groups * matmul_ns(rows, inner, made, costs)
    fetched = spec.size(spec.inputs) * groups * inner * made if step.rows else 0
    return work + SHUFFLE * (rows * groups * made + fetched) + 2 * costs.per_op


@dataclass(frozen=True)
class _Path:
    move: Move
    cost: float


def _extend(spec: Spec, costs: CostModel, paths: list[_Path], step: Step) -> list[_Path]:
    best: dict[tuple[object, ...], _Path] = {}
    for path in paths:
        for move in moves(spec, step, path.move.layout, costs):
            cost = path.cost + estimate_us(move.ops, costs)
            key = (move.layout, tuple(map(type, path.move.ops + move.ops)))
            if key not in best or cost < best[key].cost:
                best[key] = _Path(Move(path.move.ops + move.ops, move.layout, move.channels), cost)
    ranked = sorted(best.values(), key=lambda path: path.cost)
    return varied(ranked[: 8 * BEAM], lambda path: outline(path.move.ops, costs))[:BEAM]


def plans_for(
    spec: Spec, costs: CostModel, schedule: Schedule, layout: Indices, any_output_order: bool
) -> list[Plan]:
    paths = [_Path(Move([], layout, ()), 0.0)]
    for step in schedule.steps:
        paths = _extend(spec, costs, paths, step)
    plans = []
    for path in paths:
        move, final = path.move, spec.outputs
        if any_output_order:
            batch = tuple(index for index in spec.outputs if index not in spec.holders)
            final = batch + tuple(index for index in move.layout if index not in batch)
        reordering = reorder(spec, move.layout, final, costs)
        ops = with_affine(spec, move.ops, move.channels, reordering, final)
        plans.append(Plan(spec, tuple(ops), final, estimate_us(ops, costs)))
    return plans
