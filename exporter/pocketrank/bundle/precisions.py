"""For each precision, the way from a lowered graph to a draft that is good enough."""

from collections.abc import Callable
from dataclasses import replace

from torch.fx import GraphModule

from pocketrank.bundle import fp16, int8
from pocketrank.bundle.drafts import Drafter, Verdict, judge
from pocketrank.verify.scales import FP32_TOLERANCE


def _fp32(drafter: Drafter, lowered: GraphModule, tolerance: float = FP32_TOLERANCE) -> Verdict:
    draft = drafter.write(lowered, precision="fp32")
    return judge(draft, drafter.cases, tolerance, drafter.order.must_match)


def _all_in_float(drafter: Drafter, lowered: GraphModule) -> Verdict:
    """The last repair."""
    precision = drafter.order.precision
    note = f"None of this file is {precision}: it kept to the limits only with every stage in fp32."
    return replace(_fp32(drafter, lowered, fp16.TOLERANCE), notes=[note])


def _fp16(drafter: Drafter, lowered: GraphModule) -> Verdict:
    return fp16.write(drafter, lowered) or _all_in_float(drafter, lowered)


def _int8(drafter: Drafter, lowered: GraphModule) -> Verdict:
    return int8.write(drafter, lowered) or _all_in_float(drafter, lowered)


PRECISIONS: dict[str, Callable[[Drafter, GraphModule], Verdict]] = {
    "fp32": _fp32,
    "fp16": _fp16,
    "int8": _int8,
}
