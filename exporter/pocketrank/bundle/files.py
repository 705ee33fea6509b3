"""Makes one model file: convert, read back, verify."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from torch.fx import config as fx_config

from pocketbench.manifest import ModelFile, Role, TensorSpec, sha256, size_on_disk
from pocketrank.backends.base import Backend, Contents, Conversion, Precision
from pocketrank.backends.processes import full_disk_behind, in_process
from pocketrank.bundle import verify
from pocketrank.bundle.cases import Case
from pocketrank.bundle.folder import DENSE_FOLDER
from pocketrank.capture.program import Program
from pocketrank.capture.regions import Layer
from pocketrank.lowering.interface import Interface
from pocketrank.lowering.model import lower_program
from pocketrank.memory import LARGE_MODEL_BYTES, return_memory
from pocketrank.plan.plan import Plan
from pocketrank.quantize.prepare import prepare


@dataclass(frozen=True)
class FileOrder:
    backend: Backend
    role: Role
    program: Program
    plans: dict[Layer, Plan]
    cases: list[Case]
    interface: Interface
    precision: Precision
    # Real inputs, from which int8 takes its ranges.
    samples: Sequence[Sequence[Tensor]] = ()
    must_match: bool = True
    # False for stand-in weights, whose errors say nothing about which stages should stay float.
    is_fitted: bool = True
    # Set once static int8 has been tried, and was too far off.
    static_error: float | None = None

    @property
    def weight_bytes(self) -> int:
        growth = sum(plan.weights - layer.spec.weights for layer, plan in self.plans.items())
        return self.program.stored_bytes + 4 * growth

    @property
    def relative_path(self) -> str:
        folder = f"{DENSE_FOLDER}/" if self.role == "dense" else ""
        return f"{folder}model{self.backend.format.suffix}"


def output_names(case: Case) -> list[str]:
    return [f"output_{place}" for place in range(len(case.outputs))]


def presented(case: Case, interface: Interface) -> Case:
    return Case([*map(interface.present, case.inputs)], [*map(interface.present, case.outputs)])


def _pack(job: Conversion, parcel: Path) -> None:
    try:
        with parcel.open("wb") as stream:
            torch.save(job, stream)
    except RuntimeError as error:
        raise full_disk_behind(error) or error from None


def _convert_and_read(backend: Backend, parcel: Path, path: Path) -> Contents:
    tidy = return_memory if parcel.stat().st_size > LARGE_MODEL_BYTES else int
    fx_config.do_not_emit_stack_traces = True  # Of a generated graph, they say nothing.
    with torch.no_grad():
        backend.convert(torch.load(parcel, weights_only=False))  # Written a moment ago, by us.
    tidy()
    contents = backend.read(path)
    tidy()
    return contents


def _specs(tensors: list[Tensor], declared: list[TensorSpec]) -> list[TensorSpec]:
    """Shapes are the example's, since a file with a dynamic batch declares a bound or nothing."""
    pairs = zip(tensors, declared, strict=True)
    return [spec.model_copy(update={"shape": list(tensor.shape)}) for tensor, spec in pairs]


def _notes(order: FileOrder, contents: Contents) -> list[str]:
    notes = []
    limit, example = order.backend.max_rank, order.cases[0]
    if limit and any(tensor.dim() > limit for tensor in example.inputs + example.outputs):
        notes.append(f"Axes past rank {limit} are flattened into the last one.")
    if slow := [op.name for op in contents.ops if op.inner and op.delegated is False]:
        names = ", ".join(sorted(set(slow)))
        notes.append(f"{len(slow)} matmuls or convs run outside the delegate, slowly ({names}).")
    return notes


def make_file(order: FileOrder, bundle: Path, log: Path) -> ModelFile:
    """On any failure it raises, and leaves no file."""
    backend, trace = order.backend, order.program.trace
    interface = replace(order.interface, max_rank=backend.max_rank)
    cases = [presented(case, interface) for case in order.cases]
    lowered = lower_program(order.program, order.plans, interface)
    runnable = backend.format.runs_on_host
    if not runnable:
        verify.require_match(verify.error_in_pytorch(lowered, cases), "fp32")
    recipe, int8_notes = None, list[str]()
    if order.precision == "int8":
        real = [[*map(interface.present, sample)] for sample in order.samples]
        samples = real or [case.inputs for case in cases]
        lowered, recipe, int8_notes = prepare(
            lowered, samples, bool(real), backend.name, order.is_fitted, order.static_error
        )
    with TemporaryDirectory(dir=bundle) as scratch:
        path, parcel = Path(scratch, f"model{backend.format.suffix}"), Path(scratch, "parcel")
        names = trace.input_names, output_names(cases[0])
        job = Conversion(
            lowered, cases[0].inputs, trace.batched, *names, order.precision, path, recipe
        )
        _pack(replace(job, sparse=order.program.is_pruned and not recipe), parcel)
        del job, lowered
        if order.weight_bytes > LARGE_MODEL_BYTES:
            return_memory()
        contents = in_process(log, backend, _convert_and_read, backend, parcel, path)
        error = (
            verify.error_in_runtime(backend.name, path, cases, bool(recipe)) if runnable else None
        )
        is_static = recipe is not None and recipe.mode == "static"
        if is_static and order.is_fitted and error and error > verify.TOLERANCES["int8"]:
            return make_file(replace(order, static_error=error), bundle, log)
        if order.must_match:
            verify.require_match(error or 0.0, order.precision)
        final = bundle / order.relative_path
        final.parent.mkdir(exist_ok=True)
        shutil.move(path, final)
    return ModelFile(
        format=backend.name,
        role=order.role,
        path=order.relative_path,
        sha256=sha256(final),
        bytes=size_on_disk(final),
        inputs=_specs(cases[0].inputs, contents.inputs),
        outputs=_specs(cases[0].outputs, contents.outputs),
        verified=runnable,
        status="verified" if runnable else "converted, not executed",
        error=error,
        tolerance=verify.TOLERANCES[order.precision],
        delegated_share=contents.delegated_share,
        undelegated_ops=contents.undelegated_ops,
        notes=int8_notes + _notes(order, contents),
    )
