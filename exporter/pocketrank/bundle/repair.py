"""When a file fails, finds the operation at fault. Routes round it, or names it in the refusal."""

import re
from bisect import bisect_left
from dataclasses import replace
from time import monotonic
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from pocketbench.errors import PocketError
from pocketrank.backends.base import Target
from pocketrank.backends.processes import Crash
from pocketrank.bundle import fp16, int8
from pocketrank.bundle.drafts import Drafter, Mismatch, Verdict, judge
from pocketrank.graph.ops import op_name
from pocketrank.graph.origins import described
from pocketrank.graph.prefix import prefix, varying_tensors
from pocketrank.graph.run import Cursor
from pocketrank.lowering.interface import Interface
from pocketrank.quantize.schemes import FP16, FP32, INT8
from pocketrank.spellings import fallback_for
from pocketrank.verify.cases import Case, graph_case
from pocketrank.verify.domains import LARGEST_INT32

# For each operation that has been respelled: the failure that led to it, and where.
Tried = dict[str, tuple[PocketError, Node]]

# Each step of the search converts part of the model again.
SEARCH_SECONDS = 300
_NARROWING = {FP16: fp16.write, INT8: int8.write}
_REWRITE = "Write that with other operations, or do it in your app, outside the model."


def _failure(drafter: Drafter, module: GraphModule) -> PocketError | None:
    try:
        judge(drafter.write(module), drafter.cases, FP32.tolerance, must_match=True)
    except PocketError as error:
        return error
    return None


def _changed(drafter: Drafter, **fields: Any) -> Drafter:
    return replace(drafter, order=replace(drafter.order, **fields))


def _with_fixed_batch(drafter: Drafter) -> Drafter:
    program, cases = drafter.order.program, drafter.order.cases
    trace = replace(program.trace, batched=[False] * len(program.trace.batched))
    kept = [case for case in cases if case.inputs[0].shape == cases[0].inputs[0].shape]
    return _changed(drafter, program=replace(program, trace=trace), cases=kept)


def _first_overflow(module: GraphModule, case: Case) -> Node | None:
    found: list[Node] = []

    def watch(node: Node, value: Any) -> Any:
        is_wide = isinstance(value, Tensor) and value.dtype == torch.int64
        if node.op == "call_function" and is_wide and (value.abs() > LARGEST_INT32).any():
            found.append(node)
        return value

    with torch.no_grad():
        Cursor(module, case.inputs, watch).finish()
    return next(iter(found), None)


def _require_faithful(lowered: GraphModule, case: Case) -> None:
    with torch.no_grad():
        outputs = [output.numpy() for output in lowered(*case.inputs)]
    if case.error(outputs) > FP32.tolerance:
        raise PocketError(
            f"The model's answer on {case.kind} differs from that of its own trace. It may keep "
            "state between calls, or act differently while it is traced. Pass any state in as an "
            "input and out as an output."
        )


def _named_by_vendor(lowered: GraphModule, failure: PocketError) -> Node | None:
    """A converter that lacks an op names it, and nothing else."""
    if not re.search(
        r"not found|no onnx function|not in core aten|unsupported", str(failure), re.I
    ):
        return None
    names = set(re.findall(r"aten(?:\.|::)(\w+)", str(failure)))
    matches = (node for node in lowered.graph.nodes if {op_name(node)} == names)
    return next(matches, None)


def _culprit(
    drafter: Drafter, lowered: GraphModule, failure: PocketError, deadline: float
) -> Node | None:
    """The first operation after which the start of the graph fails too."""
    if not isinstance(failure, Mismatch) and (named := _named_by_vendor(lowered, failure)):
        return named
    cases = [drafter.cases[0], *([failure.case] if isinstance(failure, Mismatch) else [])]
    tensors = varying_tensors(lowered, cases[-1].inputs)

    def fails(count: int) -> bool:
        if monotonic() > deadline:
            raise TimeoutError
        part = prefix(lowered, tensors, count)
        checks = [graph_case(part, case.kind, case.inputs) for case in cases]
        return bool(_failure(_changed(drafter, cases=checks, interface=Interface()), part))

    try:
        place = bisect_left(range(1, len(tensors) + 1), True, key=fails)
    except TimeoutError:
        return None
    return tensors[place] if place < len(tensors) else None


def _refusal(drafter: Drafter, failure: PocketError, culprit: Node | None) -> PocketError:
    title = drafter.order.backend.format.title
    log = "" if isinstance(failure, Mismatch) else f" (full log: {drafter.log})"
    if isinstance(failure, Crash):
        where = f" It first does so at {described(culprit)}." if culprit else ""
        return PocketError(f"{failure}{where}{log}")
    if culprit is None:
        return PocketError(
            f"{failure} No single operation was found at fault. Export the model's parts one by "
            "one, to find which of them to rewrite."
        )
    if isinstance(failure, Mismatch):
        return PocketError(f"{title} gets {described(culprit)} wrong. {failure} {_REWRITE}")
    return PocketError(f"{title} does not support {described(culprit)}. {_REWRITE}{log}")


def _repaired(
    drafter: Drafter, lowered: GraphModule, failure: PocketError, deadline: float, tried: Tried
) -> Drafter:
    """A drafter that may do better. If there is none, it raises the refusal."""
    order, title = drafter.order, drafter.order.backend.format.title
    plain = _changed(drafter, target=Target(order.backend, FP32))
    if isinstance(failure, Mismatch):
        _require_faithful(lowered, failure.case)
        if not order.backend.has_int64 and (node := _first_overflow(lowered, failure.case)):
            raise PocketError(
                f"{title} has only 32-bit integers, which {described(node)} overflows. "
                "Keep the numbers below 2**31, for example by taking remainders earlier."
            )
    culprit = _culprit(plain, lowered, failure, deadline)
    if culprit and op_name(culprit) in tried:
        # The other spelling did no better, and its failure says nothing about the user's model.
        failure, culprit = tried.pop(op_name(culprit))
        plain = _changed(plain, respelled=set(tried))
    elif culprit and fallback_for(culprit):
        tried[op_name(culprit)] = failure, culprit
        return _changed(drafter, respelled=set(tried))
    if any(order.program.trace.batched) and not _failure(_with_fixed_batch(plain), lowered):
        where = f" through {described(culprit)}" if culprit else " in this model"
        raise PocketError(f"{title} cannot keep a dynamic batch{where}. Export a fixed one.")
    raise _refusal(drafter, failure, culprit)


def _write(drafter: Drafter, lowered: GraphModule) -> Verdict:
    """The last repair for low precision is to keep every stage in fp32."""
    order, tolerance, notes = drafter.order, FP32.tolerance, []
    if not (scheme := order.target.scheme).is_exact:
        cause = "it kept to the limits only in fp32"
        try:
            if verdict := _NARROWING[scheme](drafter, lowered):
                return verdict
        except PocketError:
            if not order.must_match:
                raise
            cause = f"{order.backend.format.title} fails on this model in {scheme.name}"
        tolerance, notes = FP16.tolerance, [f"None of this file is {scheme.name}: {cause}."]
    draft = drafter.write(lowered, scheme=FP32)
    return replace(judge(draft, drafter.cases, tolerance, drafter.order.must_match), notes=notes)


def write_repaired(drafter: Drafter, lowered: GraphModule) -> Verdict:
    deadline, tried = None, Tried()
    while True:
        try:
            return _write(drafter, lowered)
        except PocketError as failure:
            deadline = deadline or monotonic() + SEARCH_SECONDS
            drafter = _repaired(drafter, lowered, failure, deadline, tried)
