"""ExecuTorch's weight cache merges weights by name, so a probe's must differ like a model's."""

import pytest
from executorch.exir._serialize._program import deserialize_pte_binary

from pocketrank.backends import BACKENDS
from pocketrank.plan.ops import Linear, Reshape, Tiled, Weight

ROW = Reshape((1, 32))
FIRST, SECOND = (Linear((1, 32), Weight((factor,), (0, 1), (32, 32))) for factor in (0, 1))


def weights(ops, int8=None):
    """The bytes under each name, without the per-channel scales."""
    stored = deserialize_pte_binary(BACKENDS["executorch"].probe(ops, int8)).named_data
    found = {name: stored.buffers[entry.buffer_index] for name, entry in stored.pte_data.items()}
    return {name: bytes(data) for name, data in found.items() if len(data) >= 32 * 32}


@pytest.mark.parametrize("int8", [None, "dynamic", "static"])
def test_weights_of_one_shape_share_neither_name_nor_values(int8):
    short, long = weights([ROW, FIRST], int8), weights([ROW, FIRST, SECOND], int8)
    assert len(set(long.values())) == 2 * len(short) > 0
    assert not set(short) & set(long)


def test_tiles_share_their_weight():
    assert len(weights([Reshape((3, 32)), Tiled((3, 32), (ROW, FIRST))])) == 1
