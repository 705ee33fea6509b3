"""A symbolic tensor network: what a stretch of the graph computes, without computing it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from math import prod
from typing import Self

from torch import Tensor

from pocketrank.ir import Window

_new_index = count().__next__


class Mismatch(Exception):
    """The next operation cannot be part of this network."""


@dataclass
class Factor:
    """A constant whose elements are row-major over `indices`, whatever shape it has."""

    tensor: Tensor
    indices: list[int]


@dataclass
class Slide:
    """A conv window whose indices can still be split."""

    source: list[int]
    taps: list[int]
    result: list[int]
    geometry: Window


@dataclass
class Network:
    """A product of constant factors and at most one activation, whose indices are `source`.

    Each axis of the value is a run of indices. A reshape only regroups them, splitting an index
    where it must, so it costs nothing and loses nothing. An axis of size 1 has no index.
    """

    sizes: dict[int, int] = field(default_factory=dict)
    axes: list[list[int]] = field(default_factory=list)
    factors: list[Factor] = field(default_factory=list)
    source: list[int] | None = None
    slides: list[Slide] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    biases: list[Factor] = field(default_factory=list)
    convolutional: bool = False

    @classmethod
    def activation(cls, shape: Sequence[int]) -> Self:
        network = cls()
        network.axes = [network.new_axis(size) for size in shape]
        network.source = network.indices
        return network

    @classmethod
    def constant(cls, tensor: Tensor) -> Self:
        network = cls.activation(tensor.shape)
        network.source, network.factors = None, [Factor(tensor, network.indices)]
        return network

    @property
    def indices(self) -> list[int]:
        return [index for axis in self.axes for index in axis]

    def size(self, indices: Iterable[int]) -> int:
        return prod(self.sizes[index] for index in indices)

    def new_axis(self, size: int) -> list[int]:
        if size == 0:
            raise Mismatch("an empty tensor")
        if size == 1:
            return []
        index = _new_index()
        self.sizes[index] = size
        return [index]

    def runs(self) -> list[list[int]]:
        """Every list of indices that the network holds."""
        slides = [run for s in self.slides for run in (s.source, s.taps, s.result)]
        constants = [factor.indices for factor in self.factors + self.biases]
        return [*self.axes, *constants, *slides, self.rows, self.source or []]

    def substitute(self, index: int, parts: Sequence[int]) -> None:
        for run in self.runs():
            run[:] = [new for old in run for new in (parts if old == index else (old,))]

    def copy(self) -> Self:
        """With indices of its own, so that one constant can enter a product twice."""
        names = {index: _new_index() for index in self.sizes}

        def renamed(run: list[int]) -> list[int]:
            return [names[index] for index in run]

        return replace(
            self,
            sizes={names[index]: size for index, size in self.sizes.items()},
            axes=list(map(renamed, self.axes)),
            factors=[Factor(f.tensor, renamed(f.indices)) for f in self.factors],
            biases=[Factor(f.tensor, renamed(f.indices)) for f in self.biases],
            source=self.source and renamed(self.source),
            slides=[
                Slide(renamed(s.source), renamed(s.taps), renamed(s.result), s.geometry)
                for s in self.slides
            ],
            rows=renamed(self.rows),
        )

    def split(self, index: int, outer: int) -> None:
        inner, remainder = divmod(self.sizes[index], outer)
        if remainder:
            raise Mismatch("a reshape cuts across the factors' modes")
        self.substitute(index, self.new_axis(outer) + self.new_axis(inner))

    def reshape(self, shape: Sequence[int]) -> Self:
        rest = self.indices
        self.axes = [rest]
        for size in shape:
            axis: list[int] = []
            self.axes.insert(-1, axis)
            while size > 1:
                if size % self.sizes[rest[0]]:
                    self.split(rest[0], size)
                size //= self.sizes[rest[0]]
                axis.append(rest.pop(0))
        self.axes.pop()
        return self

    def permute(self, order: Iterable[int]) -> Self:
        self.axes = [self.axes[axis] for axis in order]
        return self

    def spread(self, factor: Factor, indices: Sequence[int]) -> Tensor:
        """The factor with one axis per index, ready to broadcast over `indices`."""
        held = factor.indices
        tensor = factor.tensor.reshape([self.sizes[index] for index in held])
        tensor = tensor.permute([held.index(index) for index in indices if index in held])
        return tensor.reshape([self.sizes[index] if index in held else 1 for index in indices])

    def combine(
        self, operation: Callable[[Tensor, Tensor], Tensor], first: Factor, second: Factor
    ) -> Factor:
        indices = list(dict.fromkeys(first.indices + second.indices))
        return Factor(operation(self.spread(first, indices), self.spread(second, indices)), indices)

    def unify(self, kept: list[int], dropped: list[int]) -> None:
        """Make two axes of equal size the same indices."""
        if self.size(kept) != self.size(dropped):
            raise Mismatch("axes of different sizes")
        place = 0
        while place < len(kept):
            first, second = kept[place], dropped[place]
            if self.sizes[first] == self.sizes[second]:
                self.substitute(second, [first])
                place += 1
            else:
                small, large = sorted((first, second), key=self.sizes.__getitem__)
                self.split(large, self.sizes[small])


def contract(
    operands: Sequence[Network], terms: Sequence[Sequence[Hashable]], output: Sequence[Hashable]
) -> Network:
    """An einsum with broadcasting. It consumes the operands."""
    activations = [operand for operand in operands if operand.source is not None]
    if len(activations) > 1 or any(len(set(term)) < len(term) for term in terms):
        raise Mismatch("two activations, or a diagonal")
    result = replace(
        activations[0] if activations else Network(),
        sizes={index: size for operand in operands for index, size in operand.sizes.items()},
        axes=[axis for operand in operands for axis in operand.axes],
        factors=[
            factor
            for operand in sorted(operands, key=lambda operand: operand.source is None)
            for factor in operand.factors
        ],
    )
    labelled: dict[Hashable, list[int]] = {}
    labels = [label for term in terms for label in term]
    for label, axis in zip(labels, result.axes, strict=True):
        if axis and labelled.get(label):
            result.unify(labelled[label], axis)
        elif axis:
            labelled[label] = axis
    result.axes = [labelled.get(label, []) for label in output]
    return result
