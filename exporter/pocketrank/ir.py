"""The one description of a factorized layer: indices, sizes and conv geometry, and no tensors."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from math import prod
from typing import Self, TypeVar

Indices = tuple[int, ...]
Item = TypeVar("Item")


def common_prefix(sequences: Iterable[Sequence[Item]]) -> tuple[Item, ...]:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))
    return tuple(column[0] for column in columns)


@dataclass(frozen=True)
class Window:
    """One spatial axis of a conv. Each field of indices is empty where its size is 1."""

    source: Indices = ()
    taps: Indices = ()
    result: Indices = ()
    stride: int = 1
    padding: int = 0
    dilation: int = 1


@dataclass(frozen=True)
class Spec:
    """`output = contract(input, *factors) * scale + bias`, over numbered indices.

    Every tensor is row-major over its indices. A conv has two `windows`. An embedding has `rows`,
    the digits of the token id, most significant first. With `dynamic_batch`, the first input index
    varies at run time and is also the first output index.
    """

    sizes: tuple[int, ...]
    factors: tuple[Indices, ...]
    inputs: Indices
    outputs: Indices
    scale: Indices | None = None
    bias: Indices | None = None
    windows: tuple[Window, ...] = ()
    rows: Indices = ()
    dynamic_batch: bool = False

    def size(self, indices: Iterable[int]) -> int:
        return prod([self.sizes[index] for index in indices])

    def shape(self, *axes: Iterable[int]) -> tuple[int, ...]:
        return tuple([self.size(axis) for axis in axes])

    @property
    def tensors(self) -> tuple[Indices, ...]:
        """The layer's constants in the order that plans number them: factors, scale, bias."""
        return (*self.factors, self.scale or (), self.bias or ())

    @cached_property
    def holders(self) -> Counter[int]:
        return Counter(index for factor in self.factors for index in factor)

    @cached_property
    def taps(self) -> Indices:
        return tuple(index for window in self.windows for index in window.taps)

    @cached_property
    def bonds(self) -> Indices:
        """The rank indices, which join factors and are seen nowhere outside."""
        outside = {*self.inputs, *self.outputs, *self.rows, *self.taps}
        return tuple(index for index in self.holders if index not in outside)

    @property
    def weights(self) -> int:
        return sum(map(self.size, self.factors))

    @property
    def dense_weights(self) -> int:
        return self.size(set(self.holders) - set(self.bonds))

    @property
    def dense_flops(self) -> int:
        contracted = set(self.inputs) & set(self.holders) - set(self.outputs)
        return 0 if self.rows else 2 * self.size((*self.outputs, *contracted, *self.taps))

    @property
    def kind(self) -> str:
        role = "conv" if self.windows else "embedding" if self.rows else "linear"
        return f"{self._family()} {role}"

    def _family(self) -> str:
        count = len(self.factors)
        degrees = [len(set(factor) & set(self.bonds)) for factor in self.factors]
        if count == 1:
            return "dense"
        if not self.bonds:
            return "Kronecker"
        if any(self.holders[bond] > 2 for bond in self.bonds):
            return "CP" if len(self.bonds) == 1 else "tensor network"
        outer = {*self.outputs}, {*self.inputs, *self.rows}
        has_matrix_cores = any(all(side & {*factor} for side in outer) for factor in self.factors)
        if count == 2 and not has_matrix_cores:
            return "low-rank"
        if max(degrees) == count - 1 and not has_matrix_cores:
            return "Tucker"
        return "TT" if max(degrees) <= 2 and len(self.bonds) < count else "tensor network"

    def padded(self, multiple: int) -> Self:
        """Round every rank up to a multiple; the factors gain zeros."""
        sizes = list(self.sizes)
        for bond in self.bonds:
            sizes[bond] = -(-sizes[bond] // multiple) * multiple
        return replace(self, sizes=tuple(sizes))

    def substituted(self, parts: Mapping[int, Indices], sizes: Iterable[int]) -> Self:
        """Replace each index in `parts` with the given indices, everywhere."""

        def swap(indices: Indices) -> Indices:
            return tuple(part for index in indices for part in parts.get(index, (index,)))

        return replace(
            self,
            sizes=tuple(sizes),
            factors=tuple(map(swap, self.factors)),
            inputs=swap(self.inputs),
            outputs=swap(self.outputs),
            scale=self.scale and swap(self.scale),
            bias=self.bias and swap(self.bias),
            windows=tuple(
                replace(w, source=swap(w.source), taps=swap(w.taps), result=swap(w.result))
                for w in self.windows
            ),
            rows=swap(self.rows),
        )
