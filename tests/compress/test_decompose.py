import subprocess
import sys
from math import prod

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrank import PocketError, decompose
from pocketrank.decompose.product import product

sizes = st.integers(1, 7)
tolerances = st.floats(0.01, 0.9)


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def seeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 25))
def test_truncated_svd_is_the_best_of_its_rank(rows, columns, rank):
    matrix = seeded(rows, columns)
    left, right = decompose.truncated_svd(matrix, rank)
    best = np.linalg.norm(np.linalg.svd(matrix.numpy(), compute_uv=False)[rank:])
    assert left.shape == (rows, min(rank, rows, columns))
    assert float((left @ right - matrix).norm()) == pytest.approx(best, abs=1e-4)


@given(tolerances)
def test_truncated_svd_takes_the_least_rank_within_a_tolerance(tolerance):
    matrix = seeded(12, 30)
    left, right = decompose.truncated_svd(matrix, tolerance=tolerance)
    assert error(left @ right, matrix) <= tolerance < error(left[:, :-1] @ right[:-1], matrix)


@given(st.lists(sizes, min_size=1, max_size=5), tolerances)
def test_tt_svd_keeps_its_tolerance(shape, tolerance):
    tensor = seeded(*shape)
    cores = decompose.tt_svd(tensor, tolerance=tolerance)
    assert error(decompose.tt_to_tensor(cores), tensor) <= tolerance + 1e-5


def test_tt_svd_finds_the_ranks_of_a_tensor_train():
    cores = [seeded(1, 5, 2), seeded(2, 6, 3), seeded(3, 7, 1)]
    found = decompose.tt_svd(decompose.tt_to_tensor(cores), tolerance=1e-4)
    assert [core.shape for core in found] == [core.shape for core in cores]


@given(st.integers(1, 60), st.integers(1, 60))
@settings(max_examples=40)
def test_tt_matrix_pads_any_size_and_is_exact_at_full_rank(rows, columns):
    matrix = seeded(rows, columns)
    rebuilt = decompose.tt_to_matrix(decompose.tt_matrix(matrix, ranks=10_000))
    assert error(rebuilt[:rows, :columns], matrix) < 1e-5


@given(st.integers(50, 300_000), st.integers(2, 4))
def test_modes_are_even_and_waste_little(size, order):
    modes = decompose.choose_modes(size, order)
    assert len(modes) == order
    assert size <= prod(modes) <= 1.1 * size
    assert max(modes) <= 2 * size ** (1 / order) + 2


def test_tucker_and_tt_fit_as_well_as_tensorly():
    import tensorly
    from tensorly.decomposition import partial_tucker, tensor_train

    kernel = seeded(12, 10, 3, 3)
    with tensorly.backend_context("numpy"):
        (core, factors), _ = partial_tucker(kernel.numpy(), [5, 4], modes=[0, 1])
        train = tensorly.tt_to_tensor(tensor_train(kernel.numpy(), [1, 5, 4, 2, 1]))
    theirs = torch.from_numpy(np.einsum("rshw,or,is->oihw", core, *factors))
    ours = torch.einsum("rshw,or,is->oihw", *decompose.tucker2(kernel, (5, 4)))
    assert error(ours, kernel) <= 1.01 * error(theirs, kernel)
    ours = decompose.tt_to_tensor(decompose.tt_svd(kernel, (5, 4, 2)))
    assert error(ours, torch.from_numpy(train)) < 1e-4


@pytest.mark.parametrize("solver", ["als", "gradient"])
@pytest.mark.parametrize("kind", ["ones", "zeros", "rank 2"])
def test_cp_of_a_degenerate_kernel_is_finite_and_exact(kind, solver):
    kernel = {
        "ones": torch.ones(16, 12, 9),
        "zeros": torch.zeros(16, 12, 9),
        "rank 2": decompose.cp_to_tensor([seeded(16, 2), seeded(12, 2), seeded(9, 2)]),
    }[kind]
    factors = decompose.cp(kernel, 8, solver)
    assert all(factor.isfinite().all() for factor in factors)
    assert (decompose.cp_to_tensor(factors) - kernel).norm() <= 1e-3 * kernel.norm()


@given(st.sampled_from([1e-20, 1e-6, 1.0, 1e12]), st.lists(sizes, min_size=2, max_size=4))
@settings(max_examples=25)
def test_cp_does_not_depend_on_scale(scale, shape):
    tensor = seeded(*shape).double()
    plain, scaled = (decompose.cp_to_tensor(decompose.cp(tensor * s, 3)) for s in (1, scale))
    assert error(scaled / scale, plain) < 1e-4
    assert error(plain, tensor) < 1


@pytest.mark.parametrize("solver", ["als", "gradient"])
def test_cp_is_seeded_and_leaves_the_global_generator(solver):
    kernel, state = seeded(8, 8, 9), torch.get_rng_state()
    first, again, other = (decompose.cp(kernel, 4, solver, 20, seed) for seed in (1, 1, 2))
    assert all(map(torch.equal, first, again))
    assert not torch.equal(first[0], other[0])
    assert torch.equal(state, torch.get_rng_state())


def test_cp_of_a_512_channel_conv_is_seeded_and_needs_little_memory():
    script = """
import psutil, resource, sys, torch
from pocketrank.nn import CPConv2d
conv, before = torch.nn.Conv2d(512, 512, 3), psutil.Process().memory_info().rss
for rank in (4, 256):
    first, again = (CPConv2d.from_dense(conv, rank, steps=4) for _ in range(2))
    assert all(map(torch.equal, first.factors(), again.factors()))
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit - before)
"""
    # Through a shell: a direct child would inherit this process's peak.
    command = ["sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, script]
    assert int(subprocess.check_output(command)) < 2**30


@pytest.mark.parametrize(
    "call",
    [
        lambda tensor, rank: decompose.truncated_svd(tensor[0], rank),
        decompose.tt_svd,
        decompose.tucker2,
        decompose.cp,
    ],
)
def test_bad_ranks_and_weights_are_refused(call):
    for rank in (0, -1):
        with pytest.raises(PocketError, match="at least 1"):
            call(seeded(4, 4, 4), rank)
    with pytest.raises(PocketError, match="NaN"):
        call(torch.full((4, 4, 4), torch.nan), 2)


def test_a_large_product_equals_matmul():
    left, right = seeded(300, 700), seeded(700, 400)
    assert error(product(left, right), left @ right) < 1e-5
