"""Turns the paths given to `bench` into the models to compare."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from pocketbench.errors import PocketError
from pocketbench.formats import FORMATS, format_of
from pocketbench.manifest import LayerRecord, ModelFile, Port, TensorSpec, read_manifest
from pocketbench.protocol import Array, TensorFile


@dataclass(frozen=True)
class Contender:
    """A model file. A plain file, outside any bundle, has no inputs or expected outputs."""

    path: Path
    inputs: list[TensorFile] = field(default_factory=list)
    expected: list[Array] = field(default_factory=list)
    tolerance: float = 0.0
    scales: list[Array] = field(default_factory=list)
    # Why it cannot run on the chosen accelerator.
    obstacle: str | None = None


@dataclass(frozen=True)
class Subject:
    """`exported_for` is the version of the runtime that the exporter checked the files in."""

    name: str
    format: str
    model: Contender
    dense: Contender | None = None
    exported_for: str | None = None
    layers: list[LayerRecord] = field(default_factory=list)
    location: str | None = None


def _as_declared(bundle: Path, ports: list[Port], specs: list[TensorSpec]) -> list[TensorFile]:
    return [
        TensorFile(path=str(bundle.absolute() / port.path), shape=spec.shape, dtype=port.dtype)
        for port, spec in zip(ports, specs, strict=True)
    ]


def _bundle_subjects(bundle: Path, accelerator: str | None) -> list[Subject]:
    manifest = read_manifest(bundle)

    def contender(file: ModelFile) -> Contender:
        inputs = _as_declared(bundle, manifest.inputs, file.inputs)
        has_own = file.role == "dense" and manifest.dense_outputs
        ports = manifest.dense_outputs if has_own else manifest.outputs
        outputs = _as_declared(bundle, ports, file.outputs)
        expected = [tensor.read(bundle) for tensor in outputs]
        pairs = zip(ports, expected, strict=True)
        scales = [port.scales.read(bundle).reshape(x.shape) for port, x in pairs if port.scales]
        stored = file.xnnpack if accelerator == "xnnpack" and file.xnnpack else file
        obstacle = file.gpu.reason if accelerator == "gpu" and file.gpu else None
        return Contender(bundle / stored.path, inputs, expected, file.tolerance, scales, obstacle)

    found = []
    for name in FORMATS:
        model, dense = manifest.file(name), manifest.file(name, "dense")
        if model:
            baseline = contender(dense) if dense else None
            version = manifest.versions.get(FORMATS[name].runtime_package)
            found.append(
                Subject(manifest.name, name, contender(model), baseline, version, manifest.layers)
            )
    return found


def subjects_at(path: Path, accelerator: str | None = None) -> list[Subject]:
    if not path.exists():
        raise PocketError(f"{path} does not exist. Give a bundle folder or a model file.")
    if path.is_dir() and all(path.suffix != entry.suffix for entry in FORMATS.values()):
        return _bundle_subjects(path, accelerator)
    return [Subject(path.name, format_of(path).name, Contender(path))]


def subjects_in(paths: Iterable[Path], accelerator: str | None = None) -> list[Subject]:
    """Namesakes get their paths, to tell them apart."""
    found = [(path, subjects_at(path, accelerator)) for path in paths]
    uses = Counter(name for _, subjects in found for name in {each.name for each in subjects})
    return [
        replace(subject, location=str(path)) if uses[subject.name] > 1 else subject
        for path, subjects in found
        for subject in subjects
    ]
