"""Makes one model file, and its entry in the manifest."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import Tensor

from pocketbench.manifest import GpuFit, ModelFile, StoredFile, TensorSpec, sha256, size_on_disk
from pocketrank.backends.base import Contents
from pocketrank.backends.processes import in_process
from pocketrank.bundle.drafts import Draft, Drafter, FileOrder, Verdict
from pocketrank.bundle.repair import write_repaired
from pocketrank.lowering.model import lower_program

# A phone rounds in its own way, so it may be this much further off than this machine was.
PHONE_MARGIN = 2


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


def _status(order: FileOrder, verdict: Verdict) -> str:
    form = order.backend.format
    if form.runs_on_host:
        return "verified"
    if verdict.unevaluated_op:
        return f"not run by {form.title}, and {verdict.unevaluated_op} could not be evaluated"
    return f"evaluated, not run by {form.title}"


def _gpu_fit(contents: Contents, example: list[Tensor]) -> GpuFit | None:
    """The GPU runs a file in the shapes that it declares, which for a dynamic batch is 1."""
    is_declared = _specs(example, contents.inputs) == contents.inputs
    if contents.gpu and contents.gpu.suits and not is_declared:
        reason = "Not for the GPU: it runs a dynamic batch at 1 only (export a fixed batch)."
        return GpuFit(suits=False, reason=reason)
    return contents.gpu


def _for_xnnpack(
    drafter: Drafter, draft: Draft, tolerance: float, bundle: Path
) -> StoredFile | None:
    """It is left out unless it passes the check that the phone will repeat."""
    backend, twin = draft.backend, replace(draft, path=draft.path.with_stem("xnnpack"))
    if not (backend.has("xnnpack") and drafter.order.target.scheme.weight_bits == 8):
        return None
    is_written = in_process(draft.log, backend, backend.write_for_xnnpack, draft.path, twin.path)
    if not is_written or twin.errors(drafter.cases[:1])[0] > tolerance:
        return None
    path = Path(drafter.order.relative_path).with_stem("model.xnnpack")
    shutil.move(twin.path, final := bundle / path)
    return StoredFile(path=path.as_posix(), sha256=sha256(final), bytes=size_on_disk(final))


def make_file(order: FileOrder, bundle: Path, log: Path) -> ModelFile:
    """On any failure it raises, and leaves no file."""
    with TemporaryDirectory(dir=bundle) as scratch:
        drafter = Drafter(order, Path(scratch), log)
        lowered = lower_program(order.program, order.plans, drafter.interface)
        verdict = write_repaired(drafter, lowered)
        final = bundle / order.relative_path
        final.parent.mkdir(exist_ok=True)
        tolerance = max(verdict.tolerance, PHONE_MARGIN * verdict.reference_error)
        xnnpack = _for_xnnpack(drafter, verdict.draft, tolerance, bundle)
        shutil.move(verdict.draft.path, final)
    contents, reference = verdict.draft.contents, drafter.cases[0]
    return ModelFile(
        format=order.backend.name,
        role=order.role,
        path=order.relative_path,
        sha256=sha256(final),
        bytes=size_on_disk(final),
        inputs=_specs(reference.inputs, contents.inputs),
        outputs=_specs(reference.outputs, contents.outputs),
        verified=order.backend.format.runs_on_host,
        status=_status(order, verdict),
        error=verdict.error,
        tolerance=tolerance,
        checked_on=verdict.checked_on,
        estimated_drop=verdict.estimated_drop,
        delegated_share=contents.delegated_share,
        undelegated_ops=contents.undelegated_ops,
        gpu=_gpu_fit(contents, reference.inputs),
        computes_in_fp16=contents.computes_in_fp16,
        xnnpack=xnnpack,
        notes=verdict.notes + _notes(order, contents),
    )
