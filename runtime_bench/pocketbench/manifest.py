"""`manifest.json`: what a bundle holds, and how each file was checked."""

import hashlib
import zlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from pocketbench.errors import PocketError
from pocketbench.protocol import TensorFile
from pocketbench.stored import read_stored

MANIFEST_FILE = "manifest.json"
FORMAT_VERSION = 1

Role = Literal["model", "dense"]


class TensorSpec(BaseModel):
    """`name` is set for a format that addresses its inputs and outputs by name."""

    name: str | None = None
    shape: list[int]
    dtype: str


class StoredTensor(TensorFile):
    sha256: str


class Port(StoredTensor):
    """An input or output, with the file that holds its reference values."""

    name: str
    layout: Literal["as_pytorch", "channels_last"] = "as_pytorch"
    dynamic_batch: bool = False
    # For an output, what each value's error is measured against; see `pocketbench.accuracy`.
    scales: StoredTensor | None = None


class GpuFit(BaseModel):
    """Whether LiteRT's GPU compiler takes the whole file and computes it right, and if not, why."""

    suits: bool
    reason: str | None = None


class StoredFile(BaseModel):
    path: str
    sha256: str
    bytes: int


class ModelFile(BaseModel):
    """`inputs` and `outputs` are as the file declares them, which can differ from the ports."""

    format: str
    role: Role
    path: str
    sha256: str
    bytes: int
    # For a pruned model and its baseline: the size in an app's zip archive.
    zipped_bytes: int | None = None
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    verified: bool
    status: str
    error: float | None
    # What the error on the reference input may be, wherever the file is run.
    tolerance: float
    # How many inputs of each kind `error` was measured on.
    checked_on: dict[str, int] = Field(default_factory=dict)
    # For a classifier in int8: the points of top-1 that it is expected to lose.
    estimated_drop: float | None = None
    delegated_share: float | None
    undelegated_ops: dict[str, int] = Field(default_factory=dict)
    # For LiteRT only.
    gpu: GpuFit | None = None
    # For Core ML only. Without any fp16 arithmetic, nothing can run on the Neural Engine.
    computes_in_fp16: bool | None = None
    # For ONNX with int8 convs: the same model in the form that the XNNPACK provider takes.
    xnnpack: StoredFile | None = None
    notes: list[str] = Field(default_factory=list)


class Failure(BaseModel):
    format: str
    role: Role
    reason: str


class PlanRecord(BaseModel):
    """Times are of the layer alone on `tuned_on`; untimed plans have the cost model's estimates."""

    summary: str
    steps: list[str]
    padded_ranks: list[int]
    weights: int
    flops: int
    tuned_on: str | None
    microseconds: float
    dense_microseconds: float
    dense_was_timed: bool
    fastest_microseconds: float
    note: str | None = None
    # The operations as JSON, from which the layer can be timed alone on any device.
    probe: str | None = None
    dense_probe: str | None = None


class LayerRecord(BaseModel):
    name: str
    kind: str
    input_shape: list[int]
    output_shape: list[int]
    ranks: list[int]
    weights: int
    dense_weights: int
    dense_flops: int
    plans: dict[str, PlanRecord] = Field(default_factory=dict)


class Pruning(BaseModel):
    """Counts of weights, without biases: as trained, with dead channels removed, and not zero."""

    weights_before: int
    weights_after: int
    nonzero_weights: int


class ImageClassifier(BaseModel):
    """Resize the short side to size / crop_share, crop the centre, scale to 0..1, normalize."""

    height: int
    width: int
    crop_share: float
    interpolation: str
    mean: list[float]
    std: list[float]
    labels: list[str]


class Manifest(BaseModel):
    kind: Literal["pocketrank bundle"] = "pocketrank bundle"
    format_version: int = FORMAT_VERSION
    name: str
    precision: str
    prefer: str
    inputs: list[Port]
    outputs: list[Port]
    # Only where the baseline is another model, which gives other answers.
    dense_outputs: list[Port] = Field(default_factory=list)
    files: list[ModelFile]
    failures: list[Failure] = Field(default_factory=list)
    layers: list[LayerRecord] = Field(default_factory=list)
    pruning: Pruning | None = None
    image_classifier: ImageClassifier | None = None
    versions: dict[str, str]
    notes: list[str] = Field(default_factory=list)

    def members(self) -> list[StoredTensor | StoredFile | ModelFile]:
        ports = [*self.inputs, *self.outputs, *self.dense_outputs]
        scales = [port.scales for port in ports if port.scales]
        return [*ports, *scales, *self.files, *(f.xnnpack for f in self.files if f.xnnpack)]

    def file(self, format_name: str, role: Role = "model") -> ModelFile | None:
        return next((f for f in self.files if (f.format, f.role) == (format_name, role)), None)


def _files_under(path: Path) -> list[Path]:
    return (
        sorted(entry for entry in path.rglob("*") if entry.is_file()) if path.is_dir() else [path]
    )


def size_on_disk(path: Path) -> int:
    return sum(entry.stat().st_size for entry in _files_under(path))


def zipped_size(path: Path) -> int:
    return sum(len(zlib.compress(entry.read_bytes())) for entry in _files_under(path))


def sha256(path: Path) -> str:
    """For a folder, the digest of its files' contents joined in sorted path order."""
    digest = hashlib.sha256()
    for entry in _files_under(path):
        if entry.name != ".DS_Store":
            with entry.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def read_manifest(bundle: Path) -> Manifest:
    """Read a bundle's manifest, and check that every file it lists is there and unchanged."""
    path = bundle / MANIFEST_FILE
    if not path.is_file():
        raise PocketError(f"{bundle} is not a bundle: it has no {MANIFEST_FILE}.")
    manifest = read_stored(path, Manifest, FORMAT_VERSION, "a bundle's manifest", "Export again.")
    for entry in manifest.members():
        member = bundle / entry.path
        if not member.resolve().is_relative_to(bundle.resolve()):
            raise PocketError(f"{path} points outside the bundle ({entry.path}). Export again.")
        if not member.exists():
            raise PocketError(f"{member} is missing. Copy the whole bundle, or export again.")
        if sha256(member) != entry.sha256:
            raise PocketError(f"{member} was cut short or changed after export. Export again.")
    return manifest
