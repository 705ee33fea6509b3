"""Shapes of graph nodes as plain integers, also under a dynamic batch."""

from torch import Tensor
from torch.fx import Node

from pocketrank.capture.network import Mismatch

# A dynamic batch stands in as this prime, so that divisibility shows which index carries it.
BATCH = 1_000_003


def shape_of(node: Node) -> tuple[int, ...]:
    value = node.meta.get("val")
    if not isinstance(value, Tensor):
        raise Mismatch("not a tensor")
    return tuple(map(_plain_size, value.shape))


def _plain_size(size: object) -> int:
    if isinstance(size, int):
        return size
    multiple, rest = size.node.expr.as_coeff_Mul()  # type: ignore[attr-defined]
    if rest == 1:
        return int(multiple)
    if not (rest.is_Symbol and multiple.is_Integer and rest.name.startswith("s")):
        raise Mismatch("a size that depends on more than the batch")
    return int(multiple) * BATCH


def at_batch(size: int, batch: int) -> int:
    return size // BATCH * batch if size % BATCH == 0 else size


def reshape_target(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-1 if size % BATCH == 0 else size for size in shape)
