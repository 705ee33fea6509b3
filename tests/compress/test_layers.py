import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import pocketrank
from checks import assert_close, assert_matches
from pocketrank import PocketError
from pocketrank.capture.program import capture
from pocketrank.nn import (
    CPConv2d,
    LowRankConv2d,
    LowRankEmbedding,
    LowRankLinear,
    SplitConv2d,
    TTConv2d,
    TTEmbedding,
    TTLinear,
    TuckerConv2d,
)

CONVS = [CPConv2d, TuckerConv2d, TTConv2d, SplitConv2d, LowRankConv2d]
FULL_RANK = 400
pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


def layers_and_inputs():
    images, rows, tokens = (
        torch.randn(8, 32, 9, 9),
        torch.randn(64, 210),
        torch.randint(997, (8, 9)),
    )
    return [
        *((kind(32, 48, 3, 24), images) for kind in CONVS),
        (LowRankLinear(210, 100, 20), rows),
        (TTLinear((5, 6, 7), (4, 5, 6), 8), rows),
        (LowRankEmbedding(997, 60, 16), tokens),
        (TTEmbedding((10, 10, 10), (3, 4, 5), 8, num_embeddings=997), tokens),
    ]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("kind", CONVS)
@given(
    kernel=pairs,
    stride=pairs,
    dilation=pairs,
    padding=st.sampled_from([0, 1, (2, 1), "same", "valid"]),
    mode=st.sampled_from(["zeros", "reflect", "replicate", "circular"]),
    groups=st.sampled_from([1, 2, 4]),
    bias=st.booleans(),
)
@settings(max_examples=40)
def test_convs_keep_every_option(kind, kernel, stride, dilation, padding, mode, groups, bias):
    stride = 1 if padding == "same" else stride
    dense = nn.Conv2d(4, 8, kernel, stride, padding, dilation, groups, bias, mode)
    layer, images = kind.from_dense(dense, FULL_RANK), torch.randn(2, 4, 11, 13)
    assert_close(layer(images), dense(images))
    assert_close(layer.dense_weight(), dense.weight)


@pytest.mark.parametrize("kind", [TTLinear, LowRankLinear])
@given(st.integers(1, 70), st.integers(1, 70), st.booleans())
@settings(max_examples=25)
def test_linear_layers_match_at_full_rank(kind, inputs, outputs, bias):
    dense, rows = nn.Linear(inputs, outputs, bias), torch.randn(2, 3, inputs)
    layer = kind.from_dense(dense, FULL_RANK)
    assert_close(layer(rows), dense(rows))
    assert_close(layer.dense_weight(), dense.weight)


@pytest.mark.parametrize("kind", [TTEmbedding, LowRankEmbedding])
@pytest.mark.parametrize("padding_row", [0.0, 1.0])
def test_embeddings_match_at_full_rank(kind, padding_row):
    dense, tokens = nn.Embedding(101, 13, padding_idx=2), torch.arange(100).reshape(4, 25)
    dense.weight.data[2] = padding_row
    layer = kind.from_dense(dense, FULL_RANK)
    assert_close(layer(tokens), dense(tokens))
    with pytest.raises(IndexError):
        layer(torch.tensor([101]))


def test_a_fresh_layer_preserves_variance():
    for layer, inputs in layers_and_inputs():
        assert 0.7 < layer(inputs).std() < 1.4, layer


def test_every_layer_trains_under_ddp(tmp_path):
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for layer, inputs in layers_and_inputs():
            model, losses = nn.parallel.DistributedDataParallel(layer), []
            optimizer = torch.optim.Adam(model.parameters(), 0.01)
            for _ in range(8):
                optimizer.zero_grad()
                losses.append((model(inputs) - 1).square().mean())
                losses[-1].backward()
                optimizer.step()
            assert all(parameter.grad.any() for parameter in layer.parameters())
            assert losses[-1] < 0.8 * losses[0], layer
    finally:
        dist.destroy_process_group()


def test_export_recognises_every_layer():
    awkward = (TTLinear.from_dense(nn.Linear(101, 59), 4), torch.randn(2, 101))
    mirrored = (CPConv2d(4, 8, 3, 5, padding=1, padding_mode="reflect"), torch.randn(1, 4, 9, 9))
    for layer, inputs in [*layers_and_inputs(), awkward, mirrored]:
        (found,) = capture(layer, (inputs,)).factorized_layers
        assert found.spec.weights == sum(factor.numel() for factor in layer.factors()), layer
        assert_close(pocketrank.lower(layer, (inputs,))(inputs), layer(inputs))


def test_a_chain_of_every_conv_matches_in_the_runtimes(tmp_path):
    model = nn.Sequential(
        *(nn.Sequential(kind(8, 8, 3, 4, padding=1), nn.ReLU()) for kind in CONVS)
    )
    for layer, _ in model:
        nn.init.normal_(layer.bias)
    formats = ["litert", "onnx"]
    bundle = pocketrank.export(
        model, torch.randn(1, 8, 9, 11), tmp_path, formats, baseline=False, tune=False
    )
    assert_matches(bundle, model, (torch.randn(1, 8, 9, 11),), formats)


def test_a_layer_takes_the_type_and_mode_of_its_dense_layer():
    dense = nn.Conv2d(4, 6, 3).double().eval()
    before = dense.weight.clone()
    layer = CPConv2d.from_dense(dense, 5, solver="gradient", steps=5)
    assert layer(torch.randn(1, 4, 5, 5).double()).dtype == torch.float64
    assert not layer.training
    assert torch.equal(dense.weight, before)


@pytest.mark.parametrize("kind", [*CONVS, TTLinear, LowRankLinear, TTEmbedding, LowRankEmbedding])
def test_errors_name_the_layer(kind):
    dense = nn.Conv2d(6, 7, 3) if kind in CONVS else nn.Linear(6, 7)
    dense = nn.Embedding(6, 7) if "Embedding" in kind.__name__ else dense
    name = rf"{type(dense).__name__}\((in_features=)?6, "
    for rank in (0, -1):
        with pytest.raises(PocketError, match=f"{name}.*at least 1"):
            kind.from_dense(dense, rank)
    dense.weight.data.view(-1)[0] = torch.nan
    with pytest.raises(PocketError, match=f"{name}.*NaN"):
        kind.from_dense(dense, 2)


@pytest.mark.parametrize(
    "dense", [nn.Conv1d(4, 4, 3), nn.Conv3d(4, 4, 3), nn.ConvTranspose2d(4, 4, 3)]
)
def test_other_convs_are_refused_by_name(dense):
    with pytest.raises(PocketError, match=f"{type(dense).__name__}.*leave it dense"):
        CPConv2d.from_dense(dense, 2)


@pytest.mark.parametrize("solver", ["als", "gradient"])
def test_cp_of_a_trained_kernel_survives_fp16(solver):
    dense = nn.Conv2d(64, 64, 3, padding=1)
    optimizer = torch.optim.Adam(dense.parameters(), 0.01)
    mix = torch.randn(64, 64, 1, 1) / 8
    for _ in range(60):  # Learning slopes gives the kind of kernel on which plain ALS diverges.
        images = F.avg_pool2d(torch.randn(4, 64, 9, 9), 2, 1) * 2
        slopes = images.roll(1, 2) - images + F.conv2d(images.roll(1, 3) - images, mix)
        optimizer.zero_grad()
        F.mse_loss(dense(images), slopes).backward()
        optimizer.step()
    layer = CPConv2d.from_dense(dense, 128, solver=solver)
    exact = layer(images)
    assert_close(exact, dense(images), 0.2)
    terms = torch.stack(
        [w.transpose(0, n // 2).flatten(1).norm(dim=1) for n, w in enumerate(layer.factors())]
    )
    assert terms.prod(0).norm() < 2 * dense.weight.norm()
    assert_close(layer.half()(images.half()).float(), exact, 1e-2)
