"""fp16 keeps in fp32 whatever would overflow, vanish or lose digits that matter."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import pocketrank
from checks import assert_close, run_file
from pocketrank.quantize.recipe import fits_half

RUNTIMES = ["executorch", "litert", "onnx"]
QUICK = {"baseline": False, "tune": False}


def scaled(layer, factor):
    for parameter in layer.parameters():
        parameter.data *= factor
    return layer


class Hazards(nn.Module):
    """A large plain layer, and beside it one small instance of each hazard."""

    def __init__(self):
        super().__init__()
        self.plain, self.classes = nn.Linear(64, 2048), nn.Linear(64, 5)
        self.before, self.after = nn.Linear(64, 16, bias=False), nn.Linear(16, 8)
        self.huge, self.tiny = scaled(nn.Linear(64, 4), 1e7), scaled(nn.Linear(64, 6), 1e-7)
        self.faint_rows, self.phases = nn.Linear(64, 7), nn.Linear(1, 3)
        self.faint_rows.weight.data[:3] *= 1e-6
        self.faint_rows.bias.data[:3] *= 1e-6
        self.table = nn.Embedding(5000, 2)
        self.register_buffer("gains", torch.tensor([1e6] * 3 + [1.0] * 4))

    def forward(self, x, ids):
        hidden = self.before(x)
        positions = torch.arange(4090, 4098, dtype=torch.float32)[:, None]
        return {
            "plain": self.plain(x),
            "unit": x / (x.norm(dim=-1, keepdim=True) + 1e-8),
            "log": torch.log(hidden * hidden + 1e-8)[:, :1] * (x[:, :1] == 0),
            "rms": self.after(hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + 1e-12)),
            "masked": self.classes(x).masked_fill(torch.arange(5) == 2, -1e9).softmax(-1),
            "huge": self.huge(x),
            "tiny": self.tiny(x) * 1e7,
            "faint": self.faint_rows(x).relu() * self.gains,
            "rows": self.table(ids.abs().clamp(max=4999).long()),
            "positions": torch.sin(self.phases(positions + 0 * x[:, :1])),
            "mask": self.plain(x).reshape(8, 4, 512).argmax(1),
        }


@pytest.fixture(scope="module")
def hazards(tmp_path_factory):
    torch.manual_seed(0)
    model, example = Hazards(), (torch.randn(8, 64), torch.arange(8.0))
    out = tmp_path_factory.mktemp("fp16")
    return model, pocketrank.export(model, example, out, RUNTIMES, "fp16", **QUICK)


@pytest.mark.parametrize("name", RUNTIMES)
@pytest.mark.parametrize("deviation", [0, 1, 300])
def test_hazards_stay_in_fp32(hazards, name, deviation):
    model, bundle = hazards
    inputs = [deviation * torch.randn(8, 64), torch.arange(4001.0, 4009.0)]
    *outputs, mask = run_file(name, bundle.file(name), inputs)
    *expected, true_mask = model(*inputs).values()
    assert_close(outputs, expected, 2e-2)
    assert (mask == true_mask).float().mean() > 0.99


@pytest.mark.parametrize("name", RUNTIMES)
def test_the_rest_is_still_fp16(hazards, name):
    model, bundle = hazards
    file = bundle.manifest.file(name)
    assert file.bytes < 0.65 * sum(parameter.nbytes for parameter in model.parameters())
    assert "stages stay float" in file.notes[0] and "2048x64" not in file.notes[0]


@given(st.floats(-12, 12), st.booleans(), st.integers(0, 99))
def test_a_weight_that_fits_survives_the_rounding(exponent, is_whole, seed):
    weight = (10**exponent * np.random.default_rng(seed).normal(size=(4, 8))).astype(np.float32)
    weight = weight.round() if is_whole else weight
    if fits_half(weight):
        limit = 0 if is_whole else 1e-3 * np.linalg.norm(weight)
        assert np.linalg.norm(weight.astype(np.float16) - weight) <= limit
    else:
        assert not -3 < exponent < 2
