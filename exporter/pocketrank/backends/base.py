"""What every backend provides: a description of its runtime, a converter and a file reader."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pocketbench.formats import FORMATS, Format, installed_version
from pocketbench.manifest import GpuFit, TensorSpec
from pocketbench.protocol import Array
from pocketrank.plan.cost import CostModel
from pocketrank.plan.ops import Gather, Op, Scale, Shape, Shift, Tiled
from pocketrank.quantize.recipe import Mode, Recipe
from pocketrank.quantize.schemes import Rounding, Scheme

if TYPE_CHECKING:
    from torch import Tensor
    from torch.export import ExportedProgram
    from torch.fx import GraphModule


@dataclass(frozen=True)
class Conversion:
    """A lowered graph to write to `path`. `batched` marks the inputs with a dynamic first axis."""

    module: "GraphModule"
    example: list["Tensor"]
    batched: list[bool]
    input_names: list[str]
    output_names: list[str]
    scheme: Scheme
    path: Path
    int8: Recipe | None = None
    # Store mostly-zero weights sparsely, if the format can.
    sparse: bool = False
    # Which weights stay in fp32, in a format that stores the others as fp16.
    half: Recipe | None = None
    # For fp16 and int8: the inputs that the file will be checked on, which show its values' ranges.
    probes: Sequence[Sequence["Tensor"]] = ()
    # Operations that the converter failed on, beyond those that its backend always respells.
    respelled: Collection[str] = ()

    def dynamic_shapes(self) -> tuple[Any, ...] | None:
        from pocketrank.graph.batch import batch_shapes

        return tuple(batch_shapes(self.example, self.batched)) if any(self.batched) else None

    def exported(self) -> "ExportedProgram":
        import torch

        from pocketrank.graph.batch import at_least_two

        example = tuple(at_least_two(self.example, self.batched))
        return torch.export.export(self.module, example, dynamic_shapes=self.dynamic_shapes())


@dataclass(frozen=True)
class FileOp:
    """One operation in a written file.

    `inner` is how many products each output sums, and 0 unless it is a matmul or conv.
    `delegated` is None in a format that leaves that choice to the device.
    """

    name: str
    output: Shape
    constants: list[Shape] = field(default_factory=list)
    inner: int = 0
    delegated: bool | None = None

    @property
    def work(self) -> int:
        return prod(self.output) * max(1, self.inner)


@dataclass(frozen=True)
class Contents:
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    ops: list[FileOp]
    gpu: GpuFit | None = None
    computes_in_fp16: bool | None = None

    @property
    def delegated_share(self) -> float | None:
        if not self.ops or any(op.delegated is None for op in self.ops):
            return None
        return sum(op.work for op in self.ops if op.delegated) / sum(op.work for op in self.ops)

    @property
    def undelegated_ops(self) -> dict[str, int]:
        return dict(Counter(op.name for op in self.ops if op.delegated is False))


class NotEvaluated(Exception):
    """An interpreter met an operation that it does not know. The argument is that op's name."""


@dataclass(frozen=True)
class Backend:
    """Its methods call the files of its folder, which import the vendor.

    So they are for a converter process. Only `convert.py` and `read.py` must be there.
    """

    name: str
    packages: tuple[str, ...]
    costs: CostModel
    # For each scheme, in the order to try them. With none, the converter narrows by itself.
    roundings: tuple[Rounding, ...] = ()
    # The operations that its converter lacks or gets wrong, which `spellings` writes otherwise.
    respelled: tuple[str, ...] = ()
    max_rank: int | None = None
    has_int64: bool = False

    @property
    def format(self) -> Format:
        return FORMATS[self.name]

    def versions(self) -> dict[str, str]:
        return {package: installed_version(package, self.name) for package in self.packages}

    def has(self, part: str) -> bool:
        return find_spec(f"{__package__}.{self.name}.{part}") is not None

    def _part(self, part: str) -> Any:
        return import_module(f"{__package__}.{self.name}.{part}")

    def load(self) -> None:
        self._part("convert")

    def convert(self, job: Conversion) -> None:
        self._part("convert").convert(job)

    def read(self, path: Path) -> Contents:
        return self._part("read").read(path)

    def evaluate(self, path: Path, input_sets: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """The file's outputs, where its runtime is not to be had."""
        return self._part("evaluate").evaluate(path, input_sets)

    def write_for_xnnpack(self, source: Path, target: Path) -> bool:
        """Writes an int8 file's form for the XNNPACK provider, and says whether it needed one."""
        return self._part("xnnpack").write_for_xnnpack(source, target)

    def can_probe(self, ops: Sequence[Op]) -> bool:
        return self.has("probe") and not any(isinstance(op, Gather) for op in ops)

    def probe(self, ops: Sequence[Op], int8: Mode | None = None) -> bytes:
        """A file that holds these operations with random weights, written in milliseconds.

        The first operation must be a reshape, which gives the input's shape. Tiles, scales and
        shifts have no int8 probe, so a plan with one of them is written in float.
        """
        int8 = None if any(isinstance(op, Tiled | Scale | Shift) for op in ops) else int8
        return self._part("probe").write(ops[0].shape, ops[1:], int8)


@dataclass(frozen=True)
class Target:
    """What a file is made for."""

    backend: Backend
    scheme: Scheme

    @property
    def roundings(self) -> list[Rounding]:
        return [rounding for rounding in self.backend.roundings if rounding.scheme == self.scheme]
