"""The KL terms against numerical integration, and what training with them does."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from torch import nn

import pocketrank
from checks import assert_close, assert_matches
from pocketrank.nn import (
    SBPGate,
    SparseVDConv2d,
    SparseVDLinear,
    SparseVDRecurrent,
    kl_divergence,
    kl_warmup,
    share_weights,
    to_sparse_vd,
)


def set_log_alpha(layer, value):
    layer.log_sigma2.data = value + layer.weight.data.square().log()
    return layer


@settings(max_examples=20)
@given(st.floats(-8, 8))
def test_the_sparse_vd_kl_against_integration(log_alpha):
    # KL = E log|noise| - log(alpha) / 2 + c, and c makes it vanish as alpha grows.
    centre = np.exp(-log_alpha / 2)
    pieces = [(centre - 12, 0), (max(0, centre - 12), centre + 12)]
    expected_log = sum(
        integrate.quad(lambda z: stats.norm.pdf(z - centre) * np.log(abs(z)), low, high)[0]
        for low, high in pieces
        if low < high
    )
    exact = expected_log + (np.euler_gamma + np.log(2)) / 2
    layer = set_log_alpha(SparseVDLinear(3, 2), log_alpha)
    assert kl_divergence(layer).item() / 6 == pytest.approx(exact, abs=0.011)


@settings(max_examples=20)
@given(st.floats(-19, 0), st.floats(-4, 4))
def test_the_gates_kl_mean_and_snr_against_integration(mu, log_sigma):
    gate, sigma = SBPGate(1), np.exp(log_sigma)
    gate.mu.data.fill_(mu), gate.log_sigma.data.fill_(log_sigma)
    grid = np.linspace(max(-20, mu - 9 * sigma), min(0, mu + 9 * sigma), 200_001)
    density = stats.norm.pdf(grid, mu, sigma)
    density /= np.trapezoid(density, grid)
    kl, mean, square = (
        np.trapezoid(density * values, grid)
        for values in (np.log(density * 20), np.exp(grid), np.exp(2 * grid))
    )
    assert kl_divergence(gate).item() == pytest.approx(kl, abs=1e-3)
    assert gate.mean.item() == pytest.approx(mean, rel=1e-3)
    assert gate.snr.item() == pytest.approx(mean / np.sqrt(square - mean**2), rel=1e-2)
    assert gate(torch.ones(200_000, 1)).log().mean().item() == pytest.approx(
        np.trapezoid(density * grid, grid), abs=0.06
    )


@pytest.mark.parametrize("alpha", [None, 0.5])
def test_training_outputs_have_the_moments_of_noisy_weights(alpha):
    conv = SparseVDConv2d(2, 3, 2, alpha=alpha)
    if alpha is None:
        set_log_alpha(conv, np.log(0.5))
    x = torch.randn(1, 2, 2, 2)
    samples = conv(x.expand(40_000, -1, -1, -1))
    assert_close(samples.mean(0), F.conv2d(x, conv.weight, conv.bias)[0], 0.05)
    assert_close(samples.var(0), 0.5 * F.conv2d(x**2, conv.weight**2)[0], 0.05)


def test_log_alpha_is_clipped_and_prunes_above_three():
    layer = set_log_alpha(
        SparseVDLinear(4, 1, bias=False), torch.tensor([-20, 2.9, 3.1, 20])
    ).eval()
    assert_close(layer.log_alpha, torch.tensor([[-8, 2.9, 3.1, 8]]))
    assert_close(layer(torch.eye(4)).T, layer.weight * torch.tensor([1, 1, 0, 0]))


def test_the_warm_up():
    assert [kl_warmup(epoch) for epoch in (0, 5, 10, 15, 99)] == [0, 0, 0.5, 1, 1]


def test_a_recurrent_layer_keeps_one_sample_for_all_steps():
    layer = SparseVDRecurrent(nn.RNN(1, 1, bias=False))
    layer.layer.weight_hh_l0.data.zero_()
    layer.log_sigma2["weight_ih_l0"].data.fill_(-2)
    first, second = (layer(torch.ones(6, 1))[0] for _ in range(2))
    assert len(first.unique()) == 1 and not torch.equal(first, second)
    first.sum().backward()
    assert layer.log_sigma2["weight_ih_l0"].grad.any()


def test_converting_keeps_the_function_and_the_original():
    model = nn.Sequential(
        nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect"),
        nn.Flatten(2),
        nn.Linear(16, 5),
        nn.GRU(5, 4),
    )
    for weight in model.parameters():
        weight.data += weight.sign() * 0.01  # Far smaller ones start out pruned.
    converted, x = to_sparse_vd(model).eval(), torch.randn(2, 2, 4, 4)
    assert_close(converted(x), model(x))
    assert kl_divergence(model) == 0 and kl_divergence(converted) > 0
    assert [type(converted[n]) for n in (0, 2, 3)] == [
        SparseVDConv2d,
        SparseVDLinear,
        SparseVDRecurrent,
    ]


def test_sharing_leaves_few_values_and_keeps_the_zeros():
    layer = set_log_alpha(SparseVDLinear(64, 64), torch.randn(64, 64) * 4).eval()
    shared, x = share_weights(layer, bits=4), torch.randn(8, 64)
    assert torch.equal(shared.mask, layer.mask) and len(shared.weight.unique()) <= 17
    assert_close(shared(x), layer(x), 0.1)


def test_random_labels_prune_nearly_everything_and_the_empty_model_exports(tmp_path):
    model = to_sparse_vd(nn.Sequential(nn.Linear(32, 48), nn.ReLU(), nn.Linear(48, 4)))
    x, labels = torch.randn(256, 32), torch.randint(4, (256,))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 1500)
    for _ in range(1500):
        optimizer.zero_grad()
        (F.cross_entropy(model(x), labels) + kl_divergence(model) / len(x)).backward()
        optimizer.step(), schedule.step()
    bundle = pocketrank.export(model, (x[:2],), tmp_path, baseline=False)
    assert bundle.manifest.pruning.nonzero_weights <= 0.01 * bundle.manifest.pruning.weights_before
    assert_matches(bundle, model.eval(), [x[2:4]])
