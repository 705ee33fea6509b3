"""Converts a lowered graph to a file that is not yet part of the bundle, and runs that file."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx import config as fx_config

from pocketbench.errors import PocketError
from pocketbench.manifest import Role
from pocketbench.protocol import Array
from pocketrank.backends.base import Backend, Contents, Conversion, NotEvaluated, Target
from pocketrank.backends.processes import full_disk_behind, in_process
from pocketrank.bundle.folder import DENSE_FOLDER
from pocketrank.bundle.running import run_file
from pocketrank.capture.program import Program
from pocketrank.capture.regions import Layer
from pocketrank.graph.patches import patched_tracer
from pocketrank.lowering.interface import Interface
from pocketrank.memory import LARGE_MODEL_BYTES, return_memory
from pocketrank.plan.plan import Plan
from pocketrank.quantize.recipe import Recipe
from pocketrank.quantize.schemes import Scheme
from pocketrank.spellings import respell
from pocketrank.verify.cases import Case

InputSets = Sequence[Sequence[Tensor]]


def model_path(backend: Backend, role: Role) -> str:
    return f"{DENSE_FOLDER}/" * (role == "dense") + f"model{backend.format.suffix}"


@dataclass(frozen=True)
class FileOrder:
    target: Target
    role: Role
    program: Program
    plans: dict[Layer, Plan]
    cases: list[Case]
    interface: Interface
    # Real inputs in random order, each shaped like the example.
    samples: InputSets = ()
    must_match: bool = True
    # False for stand-in weights, whose errors say nothing about which stages should stay float.
    is_fitted: bool = True
    # The points of top-1 that low precision may cost a classifier.
    max_drop: float = 1.0
    # What the first output is for, where the user has said so.
    task: str | None = None
    # Operations that the converter failed on, which get another spelling.
    respelled: Collection[str] = ()

    @property
    def backend(self) -> Backend:
        return self.target.backend

    @property
    def weight_bytes(self) -> int:
        growth = sum(plan.weights - layer.spec.weights for layer, plan in self.plans.items())
        return self.program.stored_bytes + 4 * growth

    @property
    def relative_path(self) -> str:
        return model_path(self.backend, self.role)


class Mismatch(PocketError):
    """A file converts and runs, and gives other outputs than the model on `case`."""

    def __init__(self, case: Case, error: float, tolerance: float) -> None:
        size = f"error {error:.2g}, limit {tolerance:g}" if error < float("inf") else "not finite"
        super().__init__(f"Its outputs differ from the model's on {case.kind} ({size}).")
        self.case = case


def _evaluated(backend: Backend, path: Path, sets: list[list[Array]]) -> list[list[Array]] | str:
    try:
        return backend.evaluate(path, sets)
    except NotEvaluated as unknown:
        return str(unknown)  # Only text comes back from an exception in a converter process.


@dataclass(frozen=True)
class Draft:
    backend: Backend
    path: Path
    contents: Contents
    log: Path

    def run(self, input_sets: InputSets) -> list[list[Array]]:
        """The file's outputs. Raises `NotEvaluated` if an interpreter stands in, and cannot."""
        if self.backend.format.runs_on_host:
            return run_file(self.backend.name, self.path, input_sets)
        if not self.backend.has("evaluate"):
            raise NotEvaluated("any op")
        sets = [[tensor.numpy() for tensor in inputs] for inputs in input_sets]
        outcome = in_process(self.log, self.backend, _evaluated, self.backend, self.path, sets)
        if isinstance(outcome, str):
            raise NotEvaluated(outcome)
        return outcome

    def errors(self, cases: Sequence[Case]) -> list[float]:
        return list(map(Case.error, cases, self.run([case.inputs for case in cases])))


@dataclass(frozen=True)
class Verdict:
    """A draft that is good enough. If an op of it could not be evaluated, `error` is None."""

    draft: Draft
    error: float | None
    tolerance: float
    # How many inputs of each kind it was checked on.
    checked_on: dict[str, int]
    # The error on the first case, which ships and is checked again on the phone.
    reference_error: float = 0.0
    estimated_drop: float | None = None
    unevaluated_op: str | None = None
    notes: list[str] = field(default_factory=list)


def judge(draft: Draft, cases: Sequence[Case], tolerance: float, must_match: bool) -> Verdict:
    """Every case must be within the tolerance."""
    try:
        errors = draft.errors(cases)
    except NotEvaluated as unknown:
        return Verdict(draft, None, tolerance, {}, unevaluated_op=str(unknown))
    failed = [(case, error) for case, error in zip(cases, errors, strict=True) if error > tolerance]
    if failed and must_match:
        raise Mismatch(*min(failed, key=lambda pair: pair[0].is_edge), tolerance)
    return Verdict(draft, max(errors), tolerance, Counter(case.kind for case in cases), errors[0])


def output_names(case: Case) -> list[str]:
    return [f"output_{place}" for place in range(len(case.outputs))]


def _pack(job: Conversion, parcel: Path) -> None:
    try:
        with parcel.open("wb") as stream:
            torch.save(job, stream)
    except RuntimeError as error:
        raise full_disk_behind(error) or error from None


def _convert_and_read(backend: Backend, parcel: Path, path: Path) -> Contents:
    tidy = return_memory if parcel.stat().st_size > LARGE_MODEL_BYTES else int
    fx_config.do_not_emit_stack_traces = True  # Of a generated graph, they say nothing.
    job = torch.load(parcel, weights_only=False)  # Written a moment ago, by us.
    respell(job.module, {*backend.respelled, *job.respelled})
    with torch.no_grad(), patched_tracer():
        backend.convert(job)
    del job
    parcel.unlink()
    tidy()
    contents = backend.read(path)
    tidy()
    return contents


@dataclass(frozen=True)
class Drafter:
    """Writes drafts for one order into `folder`. Its tensors are laid out as the file's are."""

    order: FileOrder
    folder: Path
    log: Path

    @cached_property
    def interface(self) -> Interface:
        return replace(self.order.interface, max_rank=self.order.backend.max_rank)

    def present(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [*map(self.interface.present, tensors)]

    @cached_property
    def cases(self) -> list[Case]:
        return [self.presented(case) for case in self.order.cases]

    def presented(self, case: Case) -> Case:
        scales = [*map(self.interface.present, case.scales, case.outputs)]
        return Case(case.kind, self.present(case.inputs), self.present(case.outputs), scales)

    def write(
        self, module: GraphModule, recipe: Recipe | None = None, scheme: Scheme | None = None
    ) -> Draft:
        """`scheme` overrides the order's."""
        int8, half = (None, recipe) if recipe and recipe.mode == "half" else (recipe, None)
        order, backend, trace = self.order, self.order.backend, self.order.program.trace
        path = Path(mkdtemp(dir=self.folder), f"model{backend.format.suffix}")
        job = Conversion(
            module,
            self.cases[0].inputs,
            trace.batched,
            trace.input_names,
            output_names(self.cases[0]),
            scheme or order.target.scheme,
            path,
            int8,
            sparse=order.program.is_pruned and not int8,
            half=half,
            probes=[case.inputs for case in self.cases if not order.target.scheme.is_exact],
            respelled=order.respelled,
        )
        parcel = path.with_name("parcel")
        _pack(job, parcel)
        if order.weight_bytes > LARGE_MODEL_BYTES:
            return_memory()
        contents = in_process(self.log, backend, _convert_and_read, backend, parcel, path)
        return Draft(backend, path, contents, self.log)
