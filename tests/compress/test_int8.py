import copy

import pytest
import torch
from torch import nn

import pocketrank
from checks import FORMATS, assert_close, contents, run_file
from pocketbench.host import host_runner
from pocketrank import PocketError
from pocketrank.backends import BACKENDS
from pocketrank.backends.processes import new_log
from pocketrank.graph.weighted import weighted_ops
from pocketrank.nn import CPConv2d, LowRankLinear
from pocketrank.plan.ops import Conv, Linear, Reshape, Weight
from pocketrank.quantize.prepare import prepare
from pocketrank.tune.timer import Timer

RUNTIMES = ["executorch", "litert", "onnx"]


def badly_scaled_cp():
    """The scale of each term sits in its first factor, and is taken out again in its last."""
    layer, scales = CPConv2d(64, 64, 3, 96, padding=1), torch.logspace(-2, 2, 96)
    with torch.no_grad():
        layer.stages[0].weight *= scales[:, None, None, None]
        layer.stages[2].weight /= scales[:, None, None]
        layer.bias.normal_()
    return layer


def cancelling(layer):
    """Its outputs are small differences of large terms, which no rescaling mends."""
    layer.weight.data[:, :2] += 50 * torch.tensor([1, -1]).reshape(
        2, *[1] * (layer.weight.ndim - 2)
    )
    return layer


def twinned(samples):
    samples[:, 1] = samples[:, 0] + 0.01 * samples[:, 1]
    return samples


def test_badly_scaled_cp_terms_are_rebalanced_and_shown_beside_dense(tmp_path):
    layer, images = badly_scaled_cp(), torch.randn(24, 64, 8, 8)
    before = copy.deepcopy(layer.state_dict())
    bundle = pocketrank.export(
        layer,
        images[:1],
        tmp_path,
        precision="int8",
        prefer="size",
        calibration=[images],
        tune=False,
    )
    assert not bundle.manifest.failures
    assert all(torch.equal(before[key], value) for key, value in layer.state_dict().items())
    fresh = torch.randn(1, 64, 8, 8)
    for name in RUNTIMES:
        ours, dense = (bundle.manifest.file(name, role) for role in ("model", "dense"))
        assert 1e-3 < dense.error < 0.04
        assert 1e-3 < ours.error < 0.08
        assert ours.inputs[0].dtype == ours.outputs[0].dtype == "float32"
        assert "Static" in ours.notes[0]
        assert_close(run_file(name, bundle.file(name), [fresh]), layer(fresh), 0.08)
    for name in FORMATS:
        assert bundle.manifest.file(name, "dense").bytes < 1.3 * 64 * 64 * 9
    assert 1e-3 < bundle.manifest.file("coreml").error < 0.05


def test_a_sensitive_stage_stays_float_in_a_dynamic_model(tmp_path):
    model = nn.Sequential(cancelling(nn.Linear(9, 64)), nn.ReLU(), LowRankLinear(64, 1024, 48))
    rows = twinned(torch.randn(40, 9))
    options = {"calibration": [rows], "max_drop": 3, "tune": False}
    bundle = pocketrank.export(
        model, rows[:1], tmp_path, RUNTIMES, "int8", "size", False, **options
    )
    for file in bundle.manifest.files:
        assert "Dynamic" in file.notes[0]
        assert "1 of 3 stages stay float for accuracy (weights 64x9)" in file.notes[1]
        assert 1e-3 < file.error < 0.04
        assert file.bytes < 1.6 * sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(("inplace", "to"), [(False, ["onnx"]), (True, ["executorch", "litert"])])
def test_a_sensitive_conv_stays_float_in_a_static_model_with_batch_norm(tmp_path, inplace, to):
    model = nn.Sequential(
        cancelling(nn.Conv2d(4, 16, 1)), nn.BatchNorm2d(16), nn.ReLU(inplace), nn.Conv2d(16, 32, 3)
    )
    model[1].running_var.uniform_(0.5, 2)
    images = twinned(torch.randn(24, 4, 8, 8))
    bundle = pocketrank.export(
        model, images[:1], tmp_path, to, "int8", calibration=[images], tune=False
    )
    for file in bundle.manifest.files:
        assert "(weights 16x4x1x1)" in file.notes[1]
        assert 1e-3 < file.error < 0.05


def test_rebalancing_keeps_the_function_and_evens_the_channels():
    layer, images = badly_scaled_cp(), torch.randn(4, 64, 8, 8)
    lowered = pocketrank.lower(layer, images, prefer="size").graph
    balanced = prepare(lowered, BACKENDS["litert"].roundings[1], [[images]]).module
    assert_close(balanced(images), layer(images))
    norms = next(iter(weighted_ops(balanced).values())).weight.flatten(1).norm(dim=1)
    assert norms.max() < 4 * norms.min()


def test_calibration_of_another_shape_is_refused(tmp_path):
    with pytest.raises(PocketError, match=r"gives inputs of \[\(5,\)\]"):
        pocketrank.export(
            nn.Linear(4, 4),
            torch.ones(1, 4),
            tmp_path / "out",
            "onnx",
            "int8",
            calibration=[torch.ones(9, 5)],
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize("name", RUNTIMES)
def test_int8_probes_run(name, mode):
    def weight(*shape):
        return Weight((), (), shape)

    convs = [
        Reshape((1, 8, 6, 6)),
        Conv((1, 16, 6, 6), weight(16, 8, 1, 1)),
        Conv((1, 16, 3, 3), weight(16, 1, 3, 3), (2, 2), (1, 1), groups=16),
        Conv((1, 8, 3, 3), weight(8, 16, 1, 1)),
    ]
    linears = [Reshape((4, 16)), Linear((4, 8), weight(8, 16)), Linear((4, 32), weight(32, 8))]
    assert all(
        Timer(BACKENDS[name], host_runner(), new_log(), mode).microseconds([convs, linears], 1)
    )


def test_a_model_that_static_ranges_ruin_becomes_dynamic(tmp_path):
    class AtAnyVolume(nn.Conv2d):
        def forward(self, images):
            return super().forward(images) / images.abs().mean()

    model = AtAnyVolume(8, 8, 1, bias=False)
    images = torch.randn(24, 8, 6, 6) * torch.logspace(-2, 2, 24)[:, None, None, None]
    bundle = pocketrank.export(model, images[:1], tmp_path, "litert", "int8", calibration=[images])
    assert "Dynamic int8, since static" in bundle.manifest.file("litert").notes[0]
    assert_close(run_file("litert", bundle.file("litert"), [images[:1]]), model(images[:1]), 0.05)


@pytest.mark.slow
def test_a_conv_kernel_over_32_mib(tmp_path):
    model, image = nn.Conv2d(512, 352, 7), torch.randn(1, 512, 8, 8)
    images = torch.randn(16, 512, 8, 8)
    bundle = pocketrank.export(model, image, tmp_path, "litert", "int8", calibration=[images])
    assert bundle.manifest.file("litert").bytes < 1.1 * model.weight.numel()
    assert_close(run_file("litert", bundle.file("litert"), [image]), model(image), 0.05)


def test_stages_with_equal_biases_are_all_quantized(tmp_path):
    model = nn.Sequential(CPConv2d(4, 16, 3, 8), nn.ReLU(), CPConv2d(16, 16, 3, 8))
    for layer in model[::2]:
        nn.init.zeros_(layer.bias)
    images = torch.randn(24, 4, 8, 8)
    bundle = pocketrank.export(
        model, images[:1], tmp_path, "executorch", "int8", calibration=[images], tune=False
    )
    names = [op.name for op in contents(bundle, bundle.manifest.file("executorch")).ops]
    assert names.count("XNNConvert") == 2  # On the way in, and on the way out.
