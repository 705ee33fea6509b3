"""For each precision, the way from a lowered graph to a draft that is good enough."""

from collections.abc import Callable
from dataclasses import replace

from torch.fx import GraphModule

from pocketrank.bundle.drafts import Drafter, Verdict, judge
from pocketrank.quantize.prepare import prepare
from pocketrank.verify.scales import FP32_TOLERANCE


def _fp32(drafter: Drafter, lowered: GraphModule) -> Verdict:
    return judge(drafter.write(lowered), drafter.cases, FP32_TOLERANCE, drafter.order.must_match)


def _fp16(drafter: Drafter, lowered: GraphModule) -> Verdict:
    return judge(drafter.write(lowered), drafter.cases, 2e-2, drafter.order.must_match)


def _int8(drafter: Drafter, lowered: GraphModule) -> Verdict:
    order = drafter.order
    real = [drafter.present(sample) for sample in order.samples[:64]]
    cases = [case for case in drafter.cases if not case.is_edge]
    samples = real or [case.inputs for case in cases]
    module, recipe, notes = prepare(
        lowered, samples, bool(real), order.backend.name, order.is_fitted
    )
    return replace(judge(drafter.write(module, recipe), cases, 0.25, order.must_match), notes=notes)


PRECISIONS: dict[str, Callable[[Drafter, GraphModule], Verdict]] = {
    "fp32": _fp32,
    "fp16": _fp16,
    "int8": _int8,
}
