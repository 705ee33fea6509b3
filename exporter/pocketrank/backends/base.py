"""What every backend provides: a target description, a converter call and a file reader."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pocketbench.formats import FORMATS, Format, installed_version
from pocketbench.manifest import TensorSpec
from pocketbench.protocol import Array
from pocketrank.plan.cost import CostModel
from pocketrank.plan.ops import Shape

if TYPE_CHECKING:
    from torch import Tensor
    from torch.export import ExportedProgram
    from torch.fx import GraphModule

    from pocketrank.quantize.recipe import Recipe

Precision = Literal["fp32", "fp16", "int8"]


@dataclass(frozen=True)
class Conversion:
    """A lowered graph to write to `path`. `batched` marks the inputs with a dynamic first axis."""

    module: "GraphModule"
    example: list["Tensor"]
    batched: list[bool]
    input_names: list[str]
    output_names: list[str]
    precision: Precision
    path: Path
    int8: "Recipe | None" = None
    # Store mostly-zero weights sparsely, if the format can.
    sparse: bool = False
    # Which weights stay in fp32, in a format that stores the others as fp16.
    half: "Recipe | None" = None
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
    """Its functions run in a converter process; nothing else imports the vendor."""

    name: str
    packages: tuple[str, ...]
    costs: CostModel
    load: Callable[[], object]
    convert: Callable[[Conversion], None]
    read: Callable[[Path], Contents]
    max_rank: int | None = None
    has_int64: bool = False
    # The operations that its converter lacks or gets wrong, which `spellings` writes otherwise.
    respelled: tuple[str, ...] = ()
    # Gives a file's outputs for each set of inputs, where its runtime is not to be had.
    evaluate: Callable[[Path, Sequence[Sequence[Array]]], list[list[Array]]] | None = None

    @property
    def format(self) -> Format:
        return FORMATS[self.name]

    def versions(self) -> dict[str, str]:
        return {package: installed_version(package, self.name) for package in self.packages}
