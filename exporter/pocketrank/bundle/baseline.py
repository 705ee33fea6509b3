"""The dense model that a bundle's speed is measured against."""

from torch import nn

from pocketrank.capture.program import Program, capture
from pocketrank.graph.reference import Arguments
from pocketrank.memory import bytes_as_fp32
from pocketrank.verify.cases import Case, answered_by

MAX_BASELINE_BYTES = 512 * 2**20


def unpruned(program: Program, model: nn.Module) -> Program:
    """`model`, captured on the program's inputs with every channel in place."""
    inputs = Arguments(*program.reference.arguments(program.reference.example))
    return capture(model, inputs, dynamic_batch=any(program.trace.batched), keep_dead=True)


def _is_too_large(size: int, notes: list[str]) -> bool:
    if size > MAX_BASELINE_BYTES:
        notes.append(
            f"The dense baseline was skipped: it would take {size / 2**20:,.0f} MiB, "
            f"and the limit is {MAX_BASELINE_BYTES // 2**20} MiB."
        )
    return size > MAX_BASELINE_BYTES


def dense_baseline(
    program: Program,
    whole: Program,
    cases: list[Case],
    baseline: bool | nn.Module,
    notes: list[str],
) -> tuple[Program, list[Case]] | None:
    """The program to export with every layer dense, and its answers. A note says why if none.

    `whole` is the program before any pruning.
    """
    if isinstance(baseline, nn.Module):
        if _is_too_large(bytes_as_fp32(baseline), notes):
            return None
        program = unpruned(program, baseline)
        cases = answered_by(program, cases)
    elif not baseline:
        return None
    elif program.is_pruned:
        program = whole
    elif not program.factorized_layers:
        notes.append("No factorized layer was found, so the model is its own dense baseline.")
        return None
    growth = sum(layer.spec.dense_weights - layer.spec.weights for layer in program.layers)
    return None if _is_too_large(program.stored_bytes + 4 * growth, notes) else (program, cases)
