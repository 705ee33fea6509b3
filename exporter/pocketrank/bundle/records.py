"""The manifest's account of layers, plans, inputs and outputs."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from pocketbench.manifest import (
    LayerRecord,
    Manifest,
    PlanRecord,
    Port,
    Pruning,
    StoredTensor,
    sha256,
    zipped_size,
)
from pocketbench.protocol import TensorFile
from pocketbench.table import duration_text
from pocketrank.backends import BACKENDS
from pocketrank.bundle.drafts import output_names
from pocketrank.bundle.folder import REFERENCE_FOLDER
from pocketrank.capture.program import Program
from pocketrank.capture.regions import Layer
from pocketrank.capture.shapes import at_batch, shape_of
from pocketrank.lowering.interface import Interface
from pocketrank.plan.ops import ops_to_json
from pocketrank.tune.choose import Choice
from pocketrank.verify.cases import Case

SLOWER = 1.05


def _verdict(choice: Choice) -> str | None:
    if choice.microseconds <= SLOWER * choice.dense_us or choice.plan.is_dense:
        return None
    times = choice.microseconds, choice.dense_us, choice.fastest_us
    ours, dense, fastest = map(duration_text, times)
    basis = "measured" if choice.dense_was_timed else "estimated"
    return (
        f"{choice.microseconds / choice.dense_us:.1f}x slower than dense "
        f"({basis}: {ours} against {dense}); "
        f"--prefer speed would give {fastest}"
    )


def _plan_record(format_name: str, choice: Choice) -> PlanRecord:
    plan, has_probe = choice.plan, BACKENDS[format_name].can_probe(choice.plan.ops)
    return PlanRecord(
        summary=plan.summary(),
        steps=plan.steps(),
        padded_ranks=[plan.spec.sizes[bond] for bond in plan.spec.bonds],
        weights=plan.weights,
        flops=plan.flops,
        tuned_on=choice.tuned_on,
        microseconds=choice.microseconds,
        dense_microseconds=choice.dense_us,
        dense_was_timed=choice.dense_was_timed,
        fastest_microseconds=choice.fastest_us,
        note=_verdict(choice),
        probe=ops_to_json(plan.ops) if has_probe else None,
        dense_probe=ops_to_json(choice.dense.ops) if has_probe else None,
    )


def layer_records(
    program: Program, choices: Mapping[str, Mapping[Layer, Choice]]
) -> list[LayerRecord]:
    return [
        LayerRecord(
            name=layer.name,
            kind=layer.spec.kind,
            input_shape=[at_batch(size, program.batch) for size in shape_of(layer.source)],
            output_shape=[at_batch(size, program.batch) for size in shape_of(layer.nodes[-1])],
            ranks=[layer.spec.sizes[bond] for bond in layer.spec.bonds],
            weights=layer.spec.weights,
            dense_weights=layer.spec.dense_weights,
            dense_flops=layer.spec.dense_flops,
            plans={name: _plan_record(name, chosen[layer]) for name, chosen in choices.items()},
        )
        for layer in program.factorized_layers
    ]


def record_pruning(manifest: Manifest, program: Program, whole: Program, bundle: Path) -> None:
    before, after = whole.weights(), program.weights()
    manifest.pruning = Pruning(
        weights_before=sum(weight.numel() for weight in before),
        weights_after=sum(weight.numel() for weight in after),
        nonzero_weights=sum(int(weight.count_nonzero()) for weight in after),
    )
    for file in manifest.files:
        file.zipped_bytes = zipped_size(bundle / file.path)


def _stored(tensor: Tensor, bundle: Path, name: str) -> StoredTensor:
    (bundle / REFERENCE_FOLDER).mkdir(exist_ok=True)
    file = TensorFile.write(tensor.numpy(), bundle, f"{REFERENCE_FOLDER}/{name}.bin")
    return StoredTensor(**file.model_dump(), sha256=sha256(bundle / file.path))


def _write_ports(
    bundle: Path,
    side: str,
    tensors: Mapping[str, Tensor],
    batched: list[bool],
    interface: Interface,
) -> list[Port]:
    return [
        Port(
            **_stored(interface.present(tensor), bundle, f"{side}_{place}").model_dump(),
            name=name,
            layout="channels_last" if interface.moves_channels(tensor) else "as_pytorch",
            dynamic_batch=batched[place],
        )
        for place, (name, tensor) in enumerate(tensors.items())
    ]


def write_inputs(
    bundle: Path, program: Program, cases: list[Case], interface: Interface
) -> list[Port]:
    tensors = dict(zip(program.trace.input_names, cases[0].inputs, strict=True))
    return _write_ports(bundle, "input", tensors, program.trace.batched, interface)


def write_outputs(bundle: Path, side: str, cases: list[Case], interface: Interface) -> list[Port]:
    tensors = dict(zip(output_names(cases[0]), cases[0].outputs, strict=True))
    across_cases = zip(*(case.outputs for case in cases), strict=True)
    batched = [len({output.shape for output in outputs}) > 1 for outputs in across_cases]
    ports = _write_ports(bundle, side, tensors, batched, interface)
    for place, scales in enumerate(map(interface.present, cases[0].scales, cases[0].outputs)):
        ports[place].scales = _stored(scales, bundle, f"{side}_{place}_scales")
    return ports
