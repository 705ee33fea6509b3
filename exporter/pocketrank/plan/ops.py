"""The operations that a plan is made of. Each acts on one running activation."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import prod
from typing import get_args

from pydantic import TypeAdapter

Shape = tuple[int, ...]
Pair = tuple[int, int]


@dataclass(frozen=True)
class Weight:
    """A recipe for a constant: contract `factors`, order the axes as `indices`, reshape.

    `factors` count through `Spec.tensors`. The constant is diagonal over an index listed twice,
    and repeats along one that no factor holds.
    """

    factors: tuple[int, ...]
    indices: tuple[int, ...]
    shape: Shape

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class Reshape:
    shape: Shape


@dataclass(frozen=True)
class Transpose:
    shape: Shape
    permutation: tuple[int, ...]


@dataclass(frozen=True)
class Linear:
    """(rows, in) to (rows, out), with a weight of shape (out, in)."""

    shape: Shape
    weight: Weight
    bias: Weight | None = None


@dataclass(frozen=True)
class Conv:
    """A 2-D convolution. The weight is (out, in / groups, height, width) in either layout."""

    shape: Shape
    weight: Weight
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    channels_last: bool = False
    bias: Weight | None = None


@dataclass(frozen=True)
class Scale:
    """A broadcast product with a constant."""

    shape: Shape
    weight: Weight


@dataclass(frozen=True)
class Shift:
    """A broadcast sum with a constant."""

    shape: Shape
    weight: Weight


@dataclass(frozen=True)
class Gather:
    """Per token, fetch row `(token // divisor) % rows` of a table.

    The first gather of a plan starts the activation, and has no `slice_shape`. A later one gives
    its rows that shape and multiplies by them: as a batched matmul if `contracts`, else
    elementwise.
    """

    shape: Shape
    weight: Weight
    divisor: int
    slice_shape: Shape
    contracts: bool


Op = Reshape | Transpose | Linear | Conv | Scale | Shift | Gather
Weighted = Linear | Conv | Scale | Shift | Gather


def flops(op: Op) -> int:
    match op:
        case Linear() | Conv():
            return 2 * prod(op.shape) * prod(op.weight.shape[1:])
        case Gather(contracts=True):
            return 2 * prod(op.shape) * op.slice_shape[-2]
        case Scale():
            return prod(op.shape)
        case Gather(contracts=False) if op.slice_shape:
            return prod(op.shape)
    return 0


def ops_to_json(ops: Sequence[Op]) -> str:
    return json.dumps([[type(op).__name__, asdict(op)] for op in ops], separators=(",", ":"))


def ops_from_json(text: str) -> list[Op]:
    kinds = {kind.__name__: TypeAdapter(kind) for kind in get_args(Op)}
    return [kinds[name].validate_python(fields) for name, fields in json.loads(text)]
