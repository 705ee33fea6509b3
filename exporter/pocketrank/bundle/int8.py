"""Writes an int8 file that keeps to its limits on real samples that it was not fitted to."""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import torch
from torch.fx import GraphModule

from pocketbench.errors import PocketError
from pocketrank.backends.base import NotEvaluated, Target
from pocketrank.bundle.drafts import Draft, Drafter, Verdict, judge
from pocketrank.graph.batch import with_batch
from pocketrank.graph.weighted import WeightedOp, weighted_ops
from pocketrank.quantize.prepare import prepare, suitable_mode
from pocketrank.quantize.ranges import measure_ranges
from pocketrank.quantize.samples import affordable, are_enough, batch_size, require_samples
from pocketrank.quantize.schemes import FP32, Rounding
from pocketrank.quantize.search import repaired
from pocketrank.quantize.simulation import Simulation
from pocketrank.quantize.stages import Samples
from pocketrank.quantize.trial import Trial, error_limit
from pocketrank.tasks import output_tasks
from pocketrank.verify.cases import DYNAMIC_BATCHES, REAL
from pocketrank.verify.scales import is_discrete

# The multiply-adds that one pass over each kind of samples may take, and the output values held.
_FITTING_WORK, _SIMULATING_WORK, _JUDGING_WORK, _HELD_VALUES = 5e11, 3e10, 1e12, 2**23
_MOST_SIMULATED, _STUDIED = 64, 8
_FEW_SAMPLES, _HEADROOM = 32, 4


def _roundings(target: Target, lowered: GraphModule, has_samples: bool) -> list[Rounding]:
    """In the order to try them."""
    first, *others = target.roundings
    if first.mode != "static":
        return [first, *others]
    if not has_samples or suitable_mode(lowered) == "dynamic":
        return others
    fallback = "Dynamic int8, since static int8 missed the limits."
    return [first, *(replace(rounding, summary=fallback) for rounding in others)]


def _trial(drafter: Drafter, samples: Samples) -> Trial:
    program = drafter.order.program
    answers = [drafter.present(program.reference(sample)) for sample in samples]
    nodes: Any = program.trace.module.graph.output_node().args[0]
    tasks = output_tasks(program.trace.module, drafter.order.task)
    return Trial([*map(drafter.present, samples)], answers, [*map(is_discrete, nodes)], tasks)


def _notes(simulation: Simulation, kept: list[WeightedOp]) -> list[str]:
    rounding = simulation.rounding
    stored = [stage for stage in simulation.narrowed(kept) if stage.kind not in rounding.uncounted]
    computed = [stage for stage in stored if rounding.has_regions or stage.kind in rounding.scaling]
    shares = (
        f"int8 holds {simulation.weight_share(stored):.0%} of the stages' weights, and does "
        f"{simulation.work_share(computed):.0%} of their multiply-adds."
    )
    return [rounding.summary, *simulation.kept_note(kept), shares]


@dataclass(frozen=True)
class _Fitting:
    drafter: Drafter
    fitted: Samples
    simulated: Trial
    set_aside: Trial
    # With a dynamic batch, a few of the samples set aside at other batch sizes.
    rebatched: list[Trial]

    def judged(self, draft: Draft) -> tuple[float, Verdict]:
        max_drop, aside = self.drafter.order.max_drop, self.set_aside
        limit, cases = error_limit(max_drop), self.drafter.cases
        sets = [*aside.inputs, *(case.inputs for case in cases)]
        try:
            results = draft.run(sets)
        except NotEvaluated as unknown:
            return 0.0, Verdict(draft, None, limit, {}, unevaluated_op=str(unknown))
        outcome = aside.outcome(results[: len(aside.inputs)])
        pairs = zip(cases, results[len(aside.inputs) :], strict=True)
        errors = [case.error(outputs) for case, outputs in pairs]
        # Made-up inputs lie outside of int8's ranges, but their shapes and finiteness still count.
        excesses = [outcome.excess(max_drop), inf if inf in errors else 0.0]
        # These are few, so they only have to show that the batch is not mixed up.
        excesses += [t.outcome(draft.run(t.inputs)).error / limit / 3 for t in self.rebatched]
        checked_on = {REAL: len(aside.inputs) * batch_size(aside.inputs)}
        error = max(outcome.error, outcome.changed_labels)
        return max(excesses), Verdict(draft, error, limit, checked_on, errors[0], outcome.drop)

    def search(self, simulation: Simulation, least_work: float) -> Verdict | None:
        trial, max_drop = self.simulated, self.drafter.order.max_drop

        def predict(kept: list[WeightedOp]) -> float:
            # On so few samples a drop is mostly luck, so the written file alone is held to it.
            outcome = trial.outcome([simulation.run(kept, inputs) for inputs in trial.inputs])
            return replace(outcome, drop=None).excess(max_drop)

        def attempt(kept: list[WeightedOp]) -> tuple[float, Verdict]:
            module, recipe = simulation.for_quantizer(kept, self.fitted)
            is_wide = simulation.rounding.computes_in_fp32
            draft = self.drafter.write(module, recipe, FP32 if is_wide else None)
            excess, verdict = self.judged(draft)
            return excess, replace(verdict, notes=_notes(simulation, kept))

        scales = trial.typical_scales()
        studies = [(inputs, scales) for inputs in trial.inputs[:_STUDIED]]
        return repaired(simulation, studies, predict, attempt, least_work=least_work)


def _with_headroom(drafter: Drafter, fitted: Samples) -> Samples:
    """A few samples show too narrow a range, so louder copies of them widen it."""
    count, louder = len(fitted) * batch_size(fitted), []
    for sample in fitted if count < _FEW_SAMPLES else ():
        copy = [x * (1 + _HEADROOM / count) if x.is_floating_point() else x for x in sample]
        with suppress(PocketError):  # A float input may hold ids.
            if not any(output.isnan().any() for output in drafter.order.program.reference(copy)):
                louder.append(copy)
    return [*fitted, *louder]


def _split(drafter: Drafter, work: int) -> _Fitting:
    samples, batched = drafter.order.samples, drafter.order.program.trace.batched
    fitted = affordable(samples[: len(samples) // 2], work, _FITTING_WORK, least=16)
    values = sum(output.numel() for output in drafter.cases[0].outputs)

    def trial(candidates: Samples, budget: float, least: int) -> Trial:
        chosen = affordable(candidates, work, budget, least)
        return _trial(drafter, affordable(chosen, values, _HELD_VALUES, least))

    rest, batches = samples[len(fitted) :], DYNAMIC_BATCHES if any(batched) else ()
    return _Fitting(
        drafter,
        [*map(drafter.present, _with_headroom(drafter, fitted))],
        trial(fitted[:_MOST_SIMULATED], _SIMULATING_WORK, least=8),
        trial(rest, _JUDGING_WORK, least=16),
        [_trial(drafter, [with_batch(s, batched, batch) for s in rest[:8]]) for batch in batches],
    )


def _for_timing(drafter: Drafter, lowered: GraphModule) -> Verdict:
    """Every stage in int8, whatever the error. Such a file never ships."""
    real = [drafter.present(sample) for sample in drafter.order.samples]
    rounding = _roundings(drafter.order.target, lowered, bool(real))[0]
    simulation = prepare(lowered, rounding, real or [drafter.cases[0].inputs])
    draft = drafter.write(*simulation.for_quantizer([], real))
    return judge(draft, drafter.cases, error_limit(drafter.order.max_drop), must_match=False)


@torch.no_grad()
def write(drafter: Drafter, lowered: GraphModule) -> Verdict | None:
    """None if no stage can be int8."""
    order = drafter.order
    if not order.must_match and not (order.is_fitted and are_enough(order.samples)):
        return _for_timing(drafter, lowered)
    require_samples(order.samples)
    work = measure_ranges(lowered, [drafter.cases[0].inputs]).work
    fitting, stages = _split(drafter, sum(work.values())), weighted_ops(lowered)
    *faster, last = _roundings(order.target, lowered, has_samples=True)
    # A faster rounding must still narrow a good part of what the last one could.
    within_reach = sum(work[node] for node in stages if stages[node].kind not in last.untouched)
    for rounding in (*faster, last):
        least_work = 0.0 if rounding is last else 0.5 * within_reach / (sum(work.values()) or 1)
        with suppress(*[PocketError] * (rounding is not last)):
            if verdict := fitting.search(prepare(lowered, rounding, fitting.fitted), least_work):
                return verdict
    return None
