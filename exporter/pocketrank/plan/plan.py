"""One way to compute a layer."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

from pocketrank.ir import Indices, Item, Spec
from pocketrank.plan.ops import Conv, Op, Shape, Shift, Tiled, Weight, Weighted, flops, untiled


@dataclass(frozen=True)
class Plan:
    """`spec` has the padded ranks. `layout` is the index order of the result.

    The first operation is a reshape, so the input may have any shape with the right elements.
    """

    spec: Spec
    ops: tuple[Op, ...]
    layout: Indices
    estimated_us: float

    @property
    def input_shape(self) -> Shape:
        return self.ops[0].shape

    @cached_property
    def stages(self) -> list[Weight]:
        """The constants that hold the factors, in the order they are applied."""
        weights = [op.weight for op in untiled(self.ops) if isinstance(op, Weighted)]
        return [weight for weight in weights if weight.factors[0] < len(self.spec.factors)]

    @property
    def weights(self) -> int:
        return sum(weight.size for weight in self.stages)

    @property
    def flops(self) -> int:
        return sum(map(flops, self.ops))

    @property
    def is_dense(self) -> bool:
        return len(self.stages) == 1

    def summary(self) -> str:
        """Factors in the order applied, such as `3 > 1+2` where two are merged."""
        if self.is_dense:
            return "dense"
        count = len(self.spec.factors)
        tiles = [f", {op.shape[0]} tiles" for op in self.ops if isinstance(op, Tiled)]
        order = " > ".join(
            "+".join(str(factor + 1) for factor in sorted(stage.factors) if factor < count)
            for stage in self.stages
        )
        return order + "".join(tiles)

    def steps(self) -> list[str]:
        return list(map(_describe, self.ops))


def varied(ranked: Iterable[Item], op_name: Callable[[Item], Hashable]) -> list[Item]:
    """Keep the order, but let each repeat of a kind fall further back."""
    seen: Counter[Hashable] = Counter()
    placed = []
    for place, item in enumerate(ranked):
        kind = op_name(item)
        placed.append(((place + 1) * 3 ** seen[kind], place, item))
        seen[kind] += 1
    return [item for *_, item in sorted(placed)]


def _describe(op: Op) -> str:
    if isinstance(op, Tiled):
        return f"in {op.shape[0]} tiles: {'; '.join(map(_describe, op.ops))}"
    name = "add bias" if isinstance(op, Shift) else type(op).__name__.lower()
    if isinstance(op, Conv) and op.groups > 1:
        name = "depthwise conv" if op.weight.shape[1] == 1 else "grouped conv"
    weight = f" with {'x'.join(map(str, op.weight.shape))}" if isinstance(op, Weighted) else ""
    return f"{name}{weight} -> {'x'.join(map(str, op.shape))}"
