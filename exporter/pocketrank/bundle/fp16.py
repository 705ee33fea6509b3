"""Writes an fp16 file that matches on every case, with as few stages in fp32 as that takes."""

from dataclasses import replace

import torch
from torch.fx import GraphModule

from pocketrank.bundle.drafts import Draft, Drafter, Verdict, judge
from pocketrank.graph.weighted import WeightedOp
from pocketrank.quantize.half import compute_in_fp16, unsafe_stages
from pocketrank.quantize.prepare import prepare
from pocketrank.quantize.schemes import FP16
from pocketrank.quantize.search import repaired


@torch.no_grad()
def write(drafter: Drafter, lowered: GraphModule) -> Verdict | None:
    """None if no stage can be fp16."""
    cases, rounding = drafter.cases, next(iter(drafter.order.target.roundings), None)

    def judged(draft: Draft) -> tuple[float, Verdict]:
        verdict = judge(draft, cases, FP16.tolerance, must_match=False)
        return (verdict.error or 0.0) / FP16.tolerance, verdict

    if rounding is None:
        excess, verdict = judged(drafter.write(lowered))
        return verdict if excess <= 1 else None
    ordinary_first = sorted(cases, key=lambda case: case.is_edge)
    simulation = prepare(lowered, rounding, [case.inputs for case in ordinary_first])

    def predict(kept: list[WeightedOp]) -> float:
        results = (simulation.run(kept, case.inputs) for case in cases)
        pairs = zip(cases, results, strict=True)
        return (
            max(case.error([x.numpy() for x in outputs]) for case, outputs in pairs)
            / FP16.tolerance
        )

    def attempt(kept: list[WeightedOp]) -> tuple[float, Verdict]:
        module, recipe = simulation.for_quantizer(kept)
        module = compute_in_fp16(simulation, kept) if rounding.has_regions else module
        excess, verdict = judged(drafter.write(module, recipe))
        return excess, replace(verdict, notes=simulation.kept_note(kept))

    if not drafter.order.is_fitted:
        return attempt([])[1]
    studies = [(case.inputs, case.scales) for case in cases]
    return repaired(simulation, studies, predict, attempt, unsafe_stages(simulation))
