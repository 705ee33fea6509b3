"""The operations that a plan is made of. Each acts on one running activation."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import starmap
from math import prod
from typing import Any, Protocol, TypeVar, get_args

from pydantic import TypeAdapter

Shape = tuple[int, ...]
Pair = tuple[int, int]
Value = TypeVar("Value")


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


@dataclass(frozen=True)
class Tiled:
    """Runs `ops` on each row of a 2-D tensor in turn, so that what lies between stays in cache."""

    shape: Shape
    ops: tuple["Op", ...]


Op = Reshape | Transpose | Linear | Conv | Scale | Shift | Gather | Tiled
Weighted = Linear | Conv | Scale | Shift | Gather


class Writer(Protocol[Value]):
    """Something that turns operations into a graph of its own kind."""

    def apply(self, op: Op, value: Value) -> Value: ...

    def row(self, value: Value, number: int, width: int) -> Value: ...

    def join(self, rows: list[Value], width: int) -> Value: ...


def write_ops(writer: Writer[Value], ops: Sequence[Op], value: Value) -> Value:
    for op in ops:
        if isinstance(op, Tiled):
            rows = [writer.row(value, n, prod(op.ops[0].shape)) for n in range(op.shape[0])]
            value = writer.join([write_ops(writer, op.ops, row) for row in rows], op.shape[1])
        else:
            value = writer.apply(op, value)
    return value


def untiled(ops: Sequence[Op]) -> list[Op]:
    return [inner for op in ops for inner in (op.ops if isinstance(op, Tiled) else (op,))]


def flops(op: Op) -> int:
    match op:
        case Tiled():
            return op.shape[0] * sum(map(flops, op.ops))
        case Linear() | Conv():
            return 2 * prod(op.shape) * prod(op.weight.shape[1:])
        case Gather(contracts=True):
            return 2 * prod(op.shape) * op.slice_shape[-2]
        case Scale():
            return prod(op.shape)
        case Gather(contracts=False) if op.slice_shape:
            return prod(op.shape)
    return 0


def _encoded(op: Op) -> list[Any]:
    inner = {"ops": list(map(_encoded, op.ops))} if isinstance(op, Tiled) else {}
    return [type(op).__name__, asdict(op) | inner]


def _decoded(name: str, fields: dict[str, Any]) -> Op:
    if name == "Tiled":
        return Tiled(tuple(fields["shape"]), tuple(starmap(_decoded, fields["ops"])))
    kind = next(kind for kind in get_args(Op) if kind.__name__ == name)
    op: Op = TypeAdapter(kind).validate_python(fields)
    return op


def ops_to_json(ops: Sequence[Op]) -> str:
    return json.dumps(list(map(_encoded, ops)), separators=(",", ":"))


def ops_from_json(text: str) -> list[Op]:
    return list(starmap(_decoded, json.loads(text)))
