"""Models that some converter gets wrong. Each is exported on a harmless example."""

import json

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import pocketbench
import pocketrank
from checks import FORMATS, assert_close, run_file
from models import Function
from pocketrank.spellings import SPELLINGS

QUICK = {"tune": False, "baseline": False}


def outputs(bundle, format_name, *inputs):
    return run_file(format_name, bundle.file(format_name), inputs)


def delicate(x):
    return {
        "unit": x / (x.norm(dim=-1, keepdim=True) + 1e-8),
        "log": torch.log(x * x + 1e-8),
        "logsigmoid": F.logsigmoid(x),
        "log of sigmoid": x.clamp_min(-50).sigmoid().log(),
        "logaddexp": torch.logaddexp(x, torch.zeros_like(x)),
        "two clamps": x.clamp(-5, 5).relu() + x.clamp(-3, 3).relu(),
        "remainder": (x.long() % 7).float(),
        "best": x.topk(2).values,
        "resized": F.interpolate(x[None, None], (7, 9), mode="bilinear", antialias=True),
        "spread": F.conv_transpose2d(x[None, None], torch.ones(1, 1, 1, 1), None, 2, 0, 1),
    }


@pytest.fixture(scope="module")
def delicate_bundle(tmp_path_factory):
    out = tmp_path_factory.mktemp("delicate")
    return pocketrank.export(Function(delicate), torch.rand(16, 16), out, **QUICK)


@pytest.mark.parametrize("format_name", FORMATS)
def test_delicate_functions_hold_at_their_extremes(delicate_bundle, format_name):
    for x in (*(torch.full((16, 16), n) for n in (0.0, -18.0, 90.0)), 9 * torch.randn(16, 16)):
        found = outputs(delicate_bundle, format_name, x)
        for actual, (name, expected) in zip(found, delicate(x).items(), strict=True):
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, msg=name)


def test_the_manifest_says_what_each_file_was_checked_on(delicate_bundle):
    for file in delicate_bundle.manifest.files:
        assert {"the example", "zeros", "100 times larger values"} <= set(file.checked_on)
        assert file.error < 1e-4
    coreml = delicate_bundle.manifest.file("coreml")
    assert not coreml.verified and coreml.status == "evaluated, not run by Core ML"


class Causal(nn.Module):
    def __init__(self):
        super().__init__()
        self.maps = nn.ModuleList(nn.Linear(8, 24) for _ in range(2))
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, x, mask):
        allowed, y = torch.ones(6, 6, dtype=torch.bool).tril() & mask[:, None, None].bool(), x
        for linear in self.maps:
            y = y + F.scaled_dot_product_attention(*linear(y)[:, None].chunk(3, -1), allowed)[:, 0]
        return y, self.encoder(x, src_key_padding_mask=mask == 0)


def test_padded_attention_matches_at_the_real_tokens(tmp_path):
    model, x = Causal().eval(), torch.randn(1, 6, 8)
    bundle = pocketrank.export(model, (x, torch.tensor([[1, 1, 1, 1, 1, 0]])), tmp_path, **QUICK)
    for mask in torch.tensor([[[0, 0, 1, 1, 1, 1]], [[1, 1, 1, 0, 0, 0]]]):
        with torch.no_grad():
            expected = [y[mask == 1] for y in model(x, mask)]
        for format_name in FORMATS:
            assert_close([y[mask == 1] for y in outputs(bundle, format_name, x, mask)], expected)


class Hashed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(997, 4)

    def forward(self, a, b):
        return self.table((a * 1000003 + b) % 997)


def test_integers_past_32_bits_match_or_are_refused_with_their_line(tmp_path):
    model, (a, b) = Hashed(), torch.randint(30_000, (2, 1, 8))
    with pytest.raises(pocketrank.PartialExport) as caught:
        pocketrank.export(model, (a % 2, b % 2), tmp_path, **QUICK)
    bundle = caught.value.bundle
    assert [failure.format for failure in bundle.manifest.failures] == ["litert", "coreml"]
    for failure in bundle.manifest.failures:
        assert "32-bit integers, which `mul` at test_repairs.py:" in failure.reason
        assert "a * 1000003 + b" in failure.reason
    assert "--to executorch,onnx" in str(caught.value)
    for file in bundle.manifest.files:
        assert_close(outputs(bundle, file.format, a, b), [model(a, b)])


def rare(x):
    return torch.special.bessel_j0(x.tanh()).sigmoid()


def test_a_refusal_names_the_op_the_line_and_a_way_out_that_exists(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), Function(rare))
    with pytest.raises(pocketrank.PocketError) as caught:
        pocketrank.export(model, torch.randn(1, 4), tmp_path / "out", "onnx,executorch", **QUICK)
    lines = str(caught.value).splitlines()
    assert len(lines) == 2 and not (tmp_path / "out").exists()
    for line in lines:
        assert "`special_bessel_j0` in 1 (Function) at test_repairs.py:" in line
        assert "outside the model" in line and "format" not in line


def test_an_op_that_turns_out_wrong_is_found_and_respelled(tmp_path, monkeypatch):
    backend = pocketrank.backends.BACKENDS["onnx"]
    assert "log_sigmoid" in backend.respelled and "log_sigmoid" in SPELLINGS
    monkeypatch.setitem(vars(backend), "respelled", ())
    model = nn.Sequential(nn.Linear(4, 4), nn.LogSigmoid(), nn.Linear(4, 4))
    bundle = pocketrank.export(model, torch.randn(1, 4), tmp_path, "onnx", **QUICK)
    x = torch.tensor([[-90.0, 70, 20, -30]])
    assert_close(outputs(bundle, "onnx", x), [model(x)])


def test_a_random_model_is_told_so(tmp_path):
    model = Function(lambda x: x + torch.randn_like(x))
    with pytest.raises(pocketrank.PocketError, match=r"random numbers.*`randn_like`"):
        pocketrank.export(model, torch.randn(1, 4), tmp_path, "onnx", **QUICK)


def test_bench_judges_in_parts_too(tmp_path):
    model = Function(lambda x: x.tanh().masked_fill(torch.arange(8) == 0, -1e9))
    bundle = pocketrank.export(model, torch.randn(1, 8), tmp_path, "onnx", **QUICK)
    manifest, port = bundle.manifest, bundle.manifest.outputs[0]
    (port.read(tmp_path) + 0.5).tofile(tmp_path / port.path)
    port.sha256 = pocketbench.manifest.sha256(tmp_path / port.path)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest.model_dump()))
    assert "wrong numbers" in pocketbench.run(tmp_path)["comparisons"][0]["failure"]


def test_a_respelling_that_fails_too_does_not_hide_the_cause(tmp_path):
    model, x = Function(torch.atan), torch.randn(2, 4)
    with pytest.raises(pocketrank.PocketError, match="cannot keep a dynamic batch through `atan`"):
        pocketrank.export(model, x, tmp_path, "litert", dynamic_batch=True, **QUICK)
