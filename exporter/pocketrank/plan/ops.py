"""The operations that a plan is made of. Each acts on one running activation."""

from dataclasses import dataclass
from math import prod

Shape = tuple[int, ...]
Pair = tuple[int, int]


@dataclass(frozen=True)
class Weight:
    """A recipe for a constant: contract `factors`, order the axes as `indices`, reshape.

    An index listed twice and held by no factor is passed through as an identity matrix.
    """

    factors: tuple[int, ...]
    indices: tuple[str, ...]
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


@dataclass(frozen=True)
class Scale:
    """A broadcast product with a constant."""

    shape: Shape
    weight: Weight


@dataclass(frozen=True)
class Gather:
    """Per token, fetch row `(token // divisor) % rows` of a table.

    The first gather of a plan starts the activation. A later one multiplies it: as a batched
    matmul when `contracts`, else elementwise. `slice_shape` is the shape of the fetched rows.
    """

    shape: Shape
    weight: Weight
    divisor: int
    slice_shape: Shape
    contracts: bool


Op = Reshape | Transpose | Linear | Conv | Scale | Gather
Weighted = Linear | Conv | Scale | Gather


def flops(op: Op) -> int:
    match op:
        case Linear() | Conv():
            return 2 * prod(op.shape) * prod(op.weight.shape[1:])
        case Gather(contracts=True):
            return 2 * prod(op.shape) * op.slice_shape[-2]
        case Scale() | Gather():
            return prod(op.shape)
    return 0
