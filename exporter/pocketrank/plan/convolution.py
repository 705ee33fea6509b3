"""Plans for conv layers: one 2-D conv per step of a schedule."""

from pocketrank.ir import Indices, Spec, Window, common_prefix
from pocketrank.plan.affine import with_affine
from pocketrank.plan.cost import CostModel, estimate_us
from pocketrank.plan.ops import Conv, Op, Reshape, Weight
from pocketrank.plan.plan import Plan
from pocketrank.plan.schedules import Schedule, Step
from pocketrank.plan.transposes import reorder


def _batch(spec: Spec) -> Indices:
    spatial = {index for window in spec.windows for index in window.source}
    return tuple(i for i in spec.inputs if i not in spec.holders and i not in spatial)


def _channels(spec: Spec, order: Indices) -> Indices:
    return tuple(index for index in order if index in spec.holders)


def _stage(spec: Spec, step: Step, before: Indices, after: Indices, done: set[int]) -> Conv:
    """`done` holds the taps applied earlier. An axis without taps is strided at once."""
    extents, applied = [], []
    for window in spec.windows:
        now = bool(step.taps & set(window.taps)) if window.taps else step.is_first
        earlier = bool(done & set(window.taps)) if window.taps else not step.is_first
        extents.append(window.result if now or earlier else window.source)
        applied.append(window if now else Window())
    height, width = applied
    groups = common_prefix([before, after])
    inputs = before[len(groups) :]
    weight = Weight(
        step.factors,
        after + inputs + height.taps + width.taps,
        spec.shape(after, inputs, height.taps, width.taps),
    )
    return Conv(
        spec.shape(_batch(spec), after, *extents),
        weight,
        stride=(height.stride, width.stride),
        padding=(height.padding, width.padding),
        dilation=(height.dilation, width.dilation),
        groups=spec.size(groups),
    )


def _surviving(step: Step, before: Indices) -> Indices:
    return tuple(index for index in before if index not in step.summed) + tuple(sorted(step.made))


def step_cost(spec: Spec, costs: CostModel, step: Step) -> float | None:
    # An axis is convolved once, so every factor that holds one of its taps must be in the step.
    for window in spec.windows:
        holders = {n for n, factor in enumerate(spec.factors) if set(factor) & set(window.taps)}
        if holders & set(step.factors) and not holders <= set(step.factors):
            return None
    before = tuple(sorted(step.kept | (step.passing & set(spec.holders)))) + tuple(step.summed)
    conv = _stage(spec, step, before, _surviving(step, before), done=set())
    return estimate_us([Reshape(conv.shape), conv], costs)


def plan_for(spec: Spec, costs: CostModel, schedule: Schedule) -> Plan:
    batch, channels = _batch(spec), _channels(spec, spec.inputs)
    sources, results = [w.source for w in spec.windows], [w.result for w in spec.windows]
    ops: list[Op] = [
        *reorder(spec, spec.inputs, sum((batch, channels, *sources), ()), costs),
        Reshape(spec.shape(batch, channels, *sources)),
    ]
    done: set[int] = set()
    for step in schedule.steps:
        is_last = step is schedule.steps[-1]
        after = _channels(spec, spec.outputs) if is_last else _surviving(step, channels)
        ops.append(_stage(spec, step, channels, after, done))
        channels, done = after, done | step.taps
    reordering = reorder(spec, sum((batch, channels, *results), ()), spec.outputs, costs)
    ops = with_affine(spec, ops, channels, reordering, spec.outputs)
    return Plan(spec, tuple(ops), spec.outputs, estimate_us(ops, costs))
