"""Precisions and a dynamic batch, on layers that the converters find hard."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import pocketrank
from checks import FORMATS, assert_close, assert_matches, run_file
from models import Function, randomized
from pocketrank.nn import CPConv2d, LowRankLinear, TTLinear

QUICK = {"baseline": False, "tune": False}


def with_samples(*shape):
    return QUICK | {"calibration": [torch.randn(64, *shape)]}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 2e-2), ("int8", 0.1)])
def test_a_dynamic_batch_at_a_lower_precision(precision, tolerance, tmp_path):
    model = nn.Sequential(TTLinear((4, 9), (6, 7), 3), nn.Tanh(), TTLinear((6, 7), (5, 3), 3))
    bundle = pocketrank.export(
        model,
        torch.randn(1, 36),
        tmp_path,
        precision=precision,
        dynamic_batch=True,
        **with_samples(36),
    )
    assert_matches(bundle, model, [torch.randn(5, 36)], tolerance=tolerance)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_layer_norm_whose_squares_overflow_fp16(inplace, tmp_path):
    first = randomized(LowRankLinear(64, 768, 32))
    model = nn.Sequential(first, nn.LayerNorm(768), nn.ReLU(inplace), nn.Linear(768, 8))
    bundle = pocketrank.export(model, torch.randn(2, 64), tmp_path, "executorch", "fp16", **QUICK)
    assert_matches(bundle, model, [torch.randn(2, 64)], ["executorch"], 2e-2)


def test_circular_padding_with_a_dynamic_batch(tmp_path):
    model = CPConv2d(4, 8, (3, 5), 6, padding=(1, 2), padding_mode="circular")
    bundle = pocketrank.export(
        model, torch.randn(1, 4, 6, 7), tmp_path, dynamic_batch=True, **QUICK
    )
    assert_matches(bundle, model, [torch.randn(3, 4, 6, 7)], FORMATS)


@given(st.lists(st.integers(-1, 3), min_size=4, max_size=4))
def test_any_circular_margins(margins):
    model, x = Function(lambda x: functional.pad(x, margins, "circular")), torch.randn(1, 2, 5, 6)
    assert_close(pocketrank.lower(model, x)(x), model(x))


def test_a_reshape_of_uneven_blocks_keeps_the_batch_dynamic():
    model = Function(lambda x: x.reshape(-1, 4, 3).tanh().reshape(-1, 4).reshape(-1, 108))
    lowered, x = (
        pocketrank.lower(model, torch.randn(1, 108), dynamic_batch=True),
        torch.randn(5, 108),
    )
    assert_close(lowered(x), model(x))


def test_a_short_lstm_from_a_zero_state_in_int8(tmp_path):
    model, clips = nn.LSTM(16, 24, batch_first=True), torch.randn(2, 1, 3, 16)
    bundle = pocketrank.export(
        model, clips[0], tmp_path, "executorch", "int8", **with_samples(3, 16)
    )
    assert_matches(bundle, model, [clips[1]], ["executorch"], 0.05)


def test_convs_and_chunks_take_the_largest_batch(tmp_path):
    swap = Function(lambda x: torch.cat(x.chunk(2, 1)[::-1], 1))
    model = nn.Sequential(nn.Conv2d(3, 8, 1), swap, CPConv2d(8, 8, 3, 4), swap, nn.Flatten())
    bundle = pocketrank.export(
        model, torch.randn(1, 3, 5, 5), tmp_path, dynamic_batch=True, **QUICK
    )
    assert_matches(bundle, model, [torch.randn(64, 3, 5, 5)])


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.05)])
def test_a_class_token_and_a_mask_follow_the_batch_in_litert(precision, tolerance, tmp_path):
    def attend(x, token, weight):
        samples, places = torch.arange(x.shape[0])[:, None], torch.arange(4)[None]
        return torch.cat([token.expand(x.shape[0], -1), x[samples, places]], 1) @ weight

    model = Function(attend, (1, 28), (32, 40))
    bundle = pocketrank.export(
        model,
        torch.randn(1, 6),
        tmp_path,
        "litert",
        precision,
        dynamic_batch=True,
        **with_samples(6),
    )
    assert_matches(bundle, model, [torch.randn(17, 6)], ["litert"], tolerance)


def test_a_grey_image_with_its_channel_last(tmp_path):
    model, x = nn.Conv2d(1, 4, 3), torch.randn(2, 1, 6, 7)
    bundle = pocketrank.export(model, x, tmp_path, "executorch", channels_last=True, **QUICK)
    outputs = run_file("executorch", bundle.file("executorch"), [x.permute(0, 2, 3, 1)])
    assert_close(outputs, model(x).permute(0, 2, 3, 1))


def test_a_permuted_attention_bias_in_int8(tmp_path):
    biased = Function(lambda x, bias: (x + bias.permute(2, 0, 1)[None]).softmax(-1), (9, 9, 3))
    model, scores = nn.Sequential(biased, nn.Linear(9, 8)), torch.randn(2, 1, 3, 9, 9)
    bundle = pocketrank.export(
        model, scores[0], tmp_path, "executorch", "int8", **with_samples(3, 9, 9)
    )
    assert_matches(bundle, model, [scores[1]], ["executorch"], 0.05)
