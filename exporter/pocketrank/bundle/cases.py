"""The inputs that every written file is checked on, with the original model's answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node

from pocketbench.errors import PocketError
from pocketrank.capture.batch import with_batch
from pocketrank.capture.program import Program
from pocketrank.capture.rules import is_reshape, op_name

FRESH_CASES = 2
DYNAMIC_BATCHES = (1, 3)


@dataclass(frozen=True)
class Case:
    inputs: list[Tensor]
    outputs: list[Tensor]


def _table_rows(node: Node) -> list[int]:
    """The sizes of the embedding tables that this value indexes."""
    rows = []
    for user in node.users:
        if op_name(user) == "embedding" and user.args[1] is node:
            rows.append(len(user.all_input_nodes[0].meta["val"]))
        elif is_reshape(user) or op_name(user) in ("to", "_to_copy"):
            rows += _table_rows(user)
    return rows


def _fresh(example: Tensor, node: Node, generator: torch.Generator) -> Tensor:
    """Other values from the example's own domain, as far as one example shows it."""
    if rows := _table_rows(node):
        return torch.randint(min(rows), example.shape, generator=generator).to(example.dtype)
    picks = torch.randint(example.numel(), example.shape, generator=generator)
    resampled = example.reshape(-1)[picks]
    if not example.is_floating_point():
        return resampled
    noise = torch.randn(example.shape, generator=generator)
    if example.min() == example.max():
        return example + noise
    return resampled * (1 + 0.1 * noise).clamp(0.5, 1.5)


def make_cases(program: Program) -> list[Case]:
    """The example comes first."""
    reference, batched = program.reference, program.trace.batched
    cases = [Case(reference.example, reference(reference.example))]
    if not all(output.isnan().logical_not().any() for output in cases[0].outputs if output.numel()):
        raise PocketError("The model returns only NaN on the example. Check its weights and input.")
    generator = torch.Generator().manual_seed(0)
    nodes = program.trace.module.graph.find_nodes(op="placeholder")
    for number in range(FRESH_CASES):
        example = reference.example
        if any(batched):
            example = with_batch(example, batched, DYNAMIC_BATCHES[number])
        inputs = [_fresh(*pair, generator) for pair in zip(example, nodes, strict=True)]
        cases.append(Case(inputs, reference(inputs)))
    return cases


def real_cases(program: Program, samples: Sequence[Sequence[Tensor]]) -> list[Case]:
    """For int8, whose ranges hold real inputs only. The clearest output comes first."""
    cases = [Case(list(sample), program.reference(sample)) for sample in samples]
    cases.sort(key=lambda case: -float(case.outputs[0].float().norm()))
    for batch in DYNAMIC_BATCHES if any(program.trace.batched) else ():
        inputs = with_batch(cases[0].inputs, program.trace.batched, batch)
        cases.append(Case(inputs, program.reference(inputs)))
    return cases
