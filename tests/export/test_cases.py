"""Inputs that break comparable tools, through the real converters and runtimes."""

from math import prod

import pytest
import tltorch
import torch
from torch import nn

import pocketrank
from checks import (
    FORMATS,
    assert_close,
    assert_matches,
    assert_mobile_friendly,
    contents,
    run_file,
)
from models import Parallel, randomized, tltorch_conv, tltorch_linear, torchtt_linear
from pocketrank.backends import BACKENDS
from pocketrank.backends.processes import in_process, new_log
from pocketrank.plan.ops import ops_from_json

RUNNABLE = ["executorch", "litert", "onnx"]


def export_and_check(model, shapes, out, formats=FORMATS, **options):
    options = {"baseline": False, "tune": False} | options
    bundle = pocketrank.export(model, [*map(torch.randn, shapes)], out, formats, **options)
    assert_matches(bundle, model, [*map(torch.randn, shapes)], formats)
    assert_mobile_friendly(bundle)
    return bundle


def test_block_tt_that_stock_litert_gets_wrong(tmp_path):
    model = tltorch_linear((8, 8, 8), (8, 8, 8), 4)
    bundle = export_and_check(model, [(2, 512)], tmp_path, baseline=True, tune=True)
    assert len(bundle.manifest.files) == 8
    for file in bundle.manifest.files:
        assert file.verified == BACKENDS[file.format].format.runs_on_host
    plans = bundle.manifest.layers[0].plans
    assert all(plans[name].tuned_on.startswith("host") for name in RUNNABLE)


def test_conv_geometry(tmp_path):
    geometry = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
    model = Parallel(
        tltorch_conv(8, 16, (3, 5), 4, family, bias, **geometry)
        for family in ("cp", "tucker", "tt")
        for bias in (True, False)
    )
    bundle = export_and_check(model, [(1, 8, 17, 19)] * 6, tmp_path)
    assert [port.shape for port in bundle.manifest.outputs] == [[1, 16, 9, 15]] * 6
    assert len(bundle.manifest.layers) == 6


@pytest.mark.parametrize("mode", ["factorized", "reconstructed"])
def test_prefer_size_never_stores_the_dense_weight(mode, tmp_path):
    model = tltorch_linear((8, 8, 8), (32, 4, 4), (1, 4, 4, 1), implementation=mode)
    bundle = export_and_check(model, [(1, 512)], tmp_path, prefer="size")
    for file in bundle.manifest.files:
        assert file.bytes < 100_000
        stored = [shape for op in contents(bundle, file).ops for shape in op.constants]
        assert 0 < max(map(prod, stored)) < 512 * 512


def test_six_modes_under_two_batch_axes(tmp_path):
    export_and_check(tltorch_linear((4,) * 6, (4,) * 6, 8), [(2, 7, 4096)], tmp_path)


@pytest.mark.parametrize("batch", [1, 2])
def test_every_weight_is_a_stored_operand_of_linear_or_conv(batch, tmp_path):
    model = torchtt_linear((3, 5, 7), (4, 5, 6), 3)
    bundle = export_and_check(model, [(batch, 3, 5, 7)], tmp_path, prefer="size")
    for file in bundle.manifest.files:
        contractions = [op for op in contents(bundle, file).ops if op.inner]
        assert len(contractions) == 3
        for op in contractions:
            assert any(word in op.name.lower() for word in ("conv", "linear", "gemm", "fully"))
            assert any(len(shape) in (2, 4) for shape in op.constants)


def test_a_layer_slower_than_dense_is_reported(tmp_path):
    model = torchtt_linear((8, 8, 16), (8, 8, 16), 64)
    bundle = export_and_check(model, [(128, 8, 8, 16)], tmp_path)
    for plan in bundle.manifest.layers[0].plans.values():
        assert "slower than dense" in plan.note and "--prefer speed would give" in plan.note
    fast = export_and_check(model, [(128, 8, 8, 16)], tmp_path, ["litert"], prefer="speed")
    assert fast.manifest.layers[0].plans["litert"].summary == "dense"


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_computed_weights_are_delegated_in_model_and_baseline(tmp_path):
    model = nn.Sequential(
        tltorch_conv(64, 64, (3, 3), 32, "cp", padding=1),
        nn.ReLU(),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(64, 8, 3)),
        nn.ReLU(),
        nn.utils.weight_norm(nn.Conv2d(8, 8, 3)),
    )
    bundle = export_and_check(model, [(1, 64, 12, 12)], tmp_path, baseline=True)
    shares = [
        f.delegated_share for f in bundle.manifest.files if f.format in ("executorch", "litert")
    ]
    assert shares == [1.0] * 4


def test_the_memory_layout_of_inputs_and_weights_changes_nothing(tmp_path):
    dense = nn.Sequential(nn.Conv2d(6, 6, 3), nn.ReLU(), nn.Conv2d(6, 4, 1))
    dense = dense.to(memory_format=torch.channels_last)
    model, x = nn.Sequential(tltorch_conv(4, 6, (3, 3), 3, "cp"), dense), torch.randn(1, 4, 8, 10)
    strided = torch.stack([x, -x], dim=-1)[..., 0]
    for example in (x.contiguous(memory_format=torch.channels_last), strided):
        bundle = pocketrank.export(
            model, (example,), tmp_path, RUNNABLE, baseline=False, tune=False
        )
        stored = torch.from_numpy(bundle.manifest.inputs[0].read(bundle.path))
        assert_close(torch.from_numpy(bundle.manifest.outputs[0].read(bundle.path)), model(stored))
        for inputs in (x, example):
            assert_matches(bundle, model, [inputs], RUNNABLE)


@pytest.mark.parametrize("channels_last", [False, True])
def test_no_transposes_between_conv_stages(channels_last, tmp_path):
    convs = [
        tltorch_conv(i, o, (3, 3), 3, "tucker", padding=1) for i, o in ((3, 16), (16, 16), (16, 8))
    ]
    model, x = (
        nn.Sequential(convs[0], nn.ReLU(), convs[1], nn.ReLU(), convs[2]),
        torch.randn(1, 3, 32, 48),
    )
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    bundle = pocketrank.export(
        model, (x,), tmp_path, baseline=False, tune=False, channels_last=channels_last
    )
    for port in bundle.manifest.inputs + bundle.manifest.outputs:
        assert port.layout == ("channels_last" if channels_last else "as_pytorch")
    for file in bundle.manifest.files:
        fresh = torch.randn_like(x)
        outputs = run_file(file.format, bundle.path / file.path, [fresh.permute(order)])
        assert_close(outputs, model(fresh).permute(order))
        names = [op.name.lower() for op in contents(bundle, file).ops]
        is_native = channels_last == (file.format in ("executorch", "litert"))
        assert not any("transpose" in name for name in (names if is_native else names[1:-1]))


@pytest.mark.parametrize("format_name", FORMATS)
def test_dynamic_batch(format_name, tmp_path):
    model, x = tltorch_linear((4, 6, 8), (5, 4, 6), 3), torch.randn(1, 192)
    options = {"to": [format_name], "dynamic_batch": True, "tune": False}
    bundle = pocketrank.export(model, (x,), tmp_path, **options)
    assert bundle.manifest.inputs[0].dynamic_batch and bundle.manifest.outputs[0].dynamic_batch
    for batch in (1, 3, 8):
        assert_matches(bundle, model, [torch.randn(batch, 192)], [format_name])
    assert_mobile_friendly(bundle)


def test_lstm_weights_are_stored_once(tmp_path):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(8, 8, bidirectional=True, batch_first=True)
            self.head = tltorch_linear((4, 4), (3, 4), 2)

        def forward(self, x):
            return self.head(self.lstm(x)[0])

    model = Tagger().eval()
    bundle = pocketrank.export(
        model, (torch.randn(1, 200, 8),), tmp_path, baseline=False, tune=False
    )
    assert_matches(bundle, model, [torch.randn(1, 200, 8)], RUNNABLE)
    for file in bundle.manifest.files:
        path = bundle.path / file.path
        data = b"".join(p.read_bytes() for p in [path, *path.rglob("*")] if p.is_file())
        for name, weight in model.lstm.named_parameters():
            if name.startswith("weight"):
                assert data.count(weight.detach().numpy()[0, :2].tobytes()[:4]) == 1, (
                    file.path,
                    name,
                )


def test_each_layer_kind_in_every_format(tmp_path):
    layers = {
        (2, 120): tltorch_linear((4, 5, 6), (3, 4, 7), 16, "cp"),
        (3, 120): tltorch_linear((4, 5, 6), (3, 4, 7), 3, "tucker"),
        (2, 6, 4, 5): randomized(tltorch.TRL((6, 4, 5), (7,), bias=True, rank=3)),
        (3, 6, 4, 5): randomized(tltorch.TCL((6, 4, 5), (3, 2, 4))),
        (1, 8, 20): tltorch_conv(8, 12, (5,), 4, "cp", stride=2),
        (2, 8, 20): tltorch_conv(8, 12, (3,), 3, "tucker", padding=1),
    }
    export_and_check(Parallel(layers.values()), list(layers), tmp_path, prefer="size")


def test_embeddings_take_integer_inputs(tmp_path):
    model = Parallel(
        randomized(tltorch.FactorizedEmbedding(30_000, 64, factorization=family, rank=4))
        for family in ("blocktt", "cp", "tucker")
    )
    example = [torch.zeros(2, 9, dtype=torch.long)] * 3
    bundle = pocketrank.export(model, example, tmp_path, prefer="size", baseline=False)
    ids = torch.cat([torch.randint(30_000, (16,)), torch.tensor([0, 29_999])]).reshape(2, 9)
    assert_matches(bundle, model, [ids] * 3)
    assert_mobile_friendly(bundle)
    assert bundle.manifest.file("litert").inputs[0].dtype == "int32"


def test_inputs_of_rank_nine_run_everywhere_and_are_flattened_for_core_ml(tmp_path):
    model = nn.Sequential(torchtt_linear((2, 3) * 4, (2,) * 8, 2), nn.ReLU())
    x = torch.randn(1, *(2, 3) * 4)
    bundle = pocketrank.export(model, (x,), tmp_path, baseline=False, tune=False)
    assert_matches(bundle, model, [torch.randn_like(x)], RUNNABLE)
    file = bundle.manifest.file("coreml")
    assert file.inputs[0].shape == [1, 2, 3, 2, 108] and "flattened" in file.notes[0]
    assert_close(run_file("coreml", bundle.file("coreml"), [x.flatten(4)]), model(x).flatten(4))


def test_fp16_shrinks_the_files_and_keeps_fp32_ports(tmp_path):
    model = Parallel(
        [tltorch_conv(128, 128, (3, 3), 128, "cp"), tltorch_linear((16, 16), (16, 16), 32)]
    )
    inputs = [torch.randn(1, 128, 6, 6), torch.randn(2, 256)]
    full, half = (
        pocketrank.export(
            model, inputs, tmp_path / precision, None, precision, "size", False, tune=False
        )
        for precision in ("fp32", "fp16")
    )
    assert_matches(half, model, [torch.randn_like(x) for x in inputs], tolerance=1e-2)
    assert_mobile_friendly(half)
    for wide, narrow in zip(full.manifest.files, half.manifest.files, strict=True):
        # ExecuTorch's delegate stores conv weights as fp32, and narrows them as it loads.
        assert narrow.bytes < (1 if narrow.format == "executorch" else 0.6) * wide.bytes
        assert {spec.dtype for spec in narrow.inputs + narrow.outputs} == {"float32"}


@pytest.mark.slow
def test_large_activations_run_in_tiles(tmp_path):
    model = nn.Sequential(torchtt_linear((8, 8, 12), (12, 16, 16), 16), nn.ReLU())
    bundle = export_and_check(model, [(336, 8, 8, 12)], tmp_path, RUNNABLE)
    for name, plan in bundle.manifest.layers[0].plans.items():
        assert "tiles" in plan.summary
        assert bundle.manifest.file(name).bytes < 2 * 4 * plan.weights
        probe = in_process(
            new_log(), BACKENDS[name], BACKENDS[name].probe, ops_from_json(plan.probe)
        )
        (tmp_path / "probe").write_bytes(probe)
        (output,) = run_file(
            name, tmp_path / "probe", [torch.ones(ops_from_json(plan.probe)[0].shape)]
        )
        assert output.numel() == 336 * 3072 and torch.equal(output[0], output[-1])
