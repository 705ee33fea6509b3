"""Pruned models against their masked originals."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import pocketrank
from checks import assert_close, assert_matches
from models import randomized
from pocketrank.capture.program import capture
from pocketrank.nn import (
    CPConv2d,
    LowRankLinear,
    SBPGate,
    SparseVDLinear,
    TTLinear,
    TuckerConv2d,
    gate_ranks,
    to_sparse_vd,
)


def close(gate, features):
    gate.mu.data.fill_(-0.3), gate.log_sigma.data.fill_(-3)
    gate.log_sigma.data[features] = 3
    return gate


def gate(count, closed):
    return close(SBPGate(count), closed)


def weight_shapes(model, x, **options):
    """Also checks the pruned function, on another input."""
    fresh = torch.randn(len(x) + bool(options), *x.shape[1:])
    assert_close(
        pocketrank.lower(model, (x,), prefer="size", **options)(fresh), model.eval()(fresh)
    )
    return sorted(tuple(weight.shape) for weight in capture(model, (x,)).weights())


@pytest.mark.parametrize("options", [{}, {"dynamic_batch": True}])
def test_channels_go_from_both_neighbours_through_norm_pooling_and_flatten(options):
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), randomized(nn.BatchNorm2d(8)), nn.ReLU(), gate(8, [0, 5])),
        *(nn.Conv2d(8, 6, 3, padding=1), gate(6, [1, 2, 3]), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(24, 10), nn.ReLU(), gate(10, [9]), nn.Linear(10, 2)),
    )
    shapes = weight_shapes(model, torch.randn(2, 3, 6, 6), **options)
    assert shapes == [(2, 9), (3, 6, 3, 3), (6, 3, 3, 3), (9, 12)]


@pytest.mark.parametrize(("padding", "kept"), [(0, 2), (1, 4)])
def test_a_constant_channel_becomes_a_bias_unless_padding_would_show(padding, kept):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 1),
        gate(4, [0, 1]),
        nn.Sigmoid(),
        nn.Conv2d(4, 5, 3, padding=padding, bias=False),
    )
    assert weight_shapes(model, torch.randn(1, 3, 5, 5)) == [(kept, 3, 1, 1), (5, kept, 3, 3)]


class Residual(nn.Module):
    def __init__(self, skip_closed, branch_closed):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 1), gate(6, skip_closed))
        self.branch = nn.Sequential(nn.Conv2d(6, 6, 3, padding=1), gate(6, branch_closed))
        self.head = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 2))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.branch(x))


@settings(max_examples=15)
@given(*[st.sets(st.integers(0, 5)).map(sorted)] * 2)
def test_a_residual_join_loses_only_what_both_sides_closed(skip_closed, branch_closed):
    kept = max(1, 6 - len(set(skip_closed) & set(branch_closed)))
    assert (2, kept) in weight_shapes(Residual(skip_closed, branch_closed), torch.randn(2, 3, 4, 4))


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.floats(0, 1))
def test_any_scatter_of_zeros_keeps_the_function(seed, share):
    torch.manual_seed(seed)
    model = to_sparse_vd(
        nn.Sequential(
            *(nn.Conv2d(2, 6, 1), nn.ReLU6(), nn.Conv2d(6, 6, 2, groups=6, padding=seed % 2)),
            *(
                randomized(nn.BatchNorm2d(6)),
                nn.AvgPool2d(2, padding=seed // 2 % 2),
                nn.Conv2d(6, 4, 1),
            ),
            *(nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(4, 3)),
        )
    )
    for name, parameter in model.named_parameters():
        if name.endswith("log_sigma2"):
            parameter.data[torch.rand_like(parameter) < share] = 10
    assert len(weight_shapes(model, torch.randn(2, 2, 5, 5))) == 4


def test_channels_that_the_model_returns_stay():
    model = nn.Sequential(nn.Linear(4, 5), gate(5, [0]))
    assert weight_shapes(model, torch.randn(2, 4)) == [(5, 4)]


@pytest.mark.parametrize(
    ("layer", "shape", "ranks"),
    [
        (lambda: TTLinear((4, 4, 4), (4, 4, 4), 5), (2, 64), [3, 3]),
        (lambda: LowRankLinear(8, 8, 5), (2, 8), [3]),
        (lambda: CPConv2d(8, 8, 3, 6, padding=1), (1, 8, 5, 5), [4]),
        (lambda: TuckerConv2d(8, 8, 3, (5, 6)), (1, 8, 5, 5), [3, 4]),
    ],
)
def test_closed_gates_lower_the_ranks(layer, shape, ranks):
    model, x = gate_ranks(layer()), torch.randn(shape)
    model(x).sum().backward()
    for part in model.modules():
        if isinstance(part, SBPGate):
            assert part.log_sigma.grad.any()
            close(part, [0, 2])
    weight_shapes(model, x)
    (found,) = capture(model, (x,)).layers
    assert sorted(found.spec.sizes[bond] for bond in found.spec.bonds) == ranks


def test_scattered_zeros_are_stored_sparsely_beside_the_unpruned_baseline(tmp_path):
    model = nn.Sequential(
        SparseVDLinear(256, 128), nn.ReLU(), gate(128, range(28)), nn.Linear(128, 4)
    )
    model[0].log_sigma2.data[torch.rand(128, 256) < 0.95] = 10
    bundle = pocketrank.export(model, (torch.randn(1, 256),), tmp_path)
    assert_matches(bundle, model.eval(), [torch.randn(1, 256)])
    assert bundle.manifest.pruning.weights_before == 256 * 128 + 128 * 4
    assert bundle.manifest.pruning.weights_after == 256 * 100 + 100 * 4
    for name in ("litert", "coreml", "onnx", "executorch"):
        ours, dense = bundle.manifest.file(name), bundle.manifest.file(name, "dense")
        assert dense.bytes > 4 * 256 * 128 and ours.zipped_bytes < dense.bytes / 5
        assert ours.bytes < dense.bytes / (1.2 if name == "executorch" else 5)
    assert bundle.manifest.file("litert").delegated_share == 1


def test_a_sparse_lstm_exports(tmp_path):
    model, x = to_sparse_vd(nn.LSTM(16, 16)), torch.randn(3, 1, 16)
    model.log_sigma2["weight_hh_l0"].data[:, 2:] = 10
    bundle = pocketrank.export(model, (x,), tmp_path, baseline=False)
    assert_matches(bundle, model.eval(), [torch.randn_like(x)], ["executorch", "litert", "onnx"])
