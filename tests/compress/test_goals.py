"""`compress` meets its goals. A clock that counts multiply-adds stands in for real timings."""

from math import prod

import onnx
import pytest
import torch
from torch import nn

import pocketrank
from pocketbench.host import HostRunner
from pocketbench.protocol import ModelResult, Result
from pocketrank.nn import FactorizedLayer


def counted_us(path):
    """A microsecond for each thousand multiply-adds in an ONNX file."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}
    shapes |= {weight.name: list(weight.dims) for weight in graph.initializer}
    work = 0
    for node in graph.node:
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            source, weight = (shapes[name] for name in node.input[:2])
            inner = prod(weight[1:]) if node.op_type == "Conv" else source[-1]
            work += prod(shapes[node.output[0]]) * inner
    return work / 1000


@pytest.fixture(autouse=True)
def counting_clock(monkeypatch, tmp_path):
    really_run = HostRunner.run

    def run(self, job, folder, **options):
        if not job.rounds:
            return really_run(self, job, folder, **options)
        times = (counted_us(folder / task.path) for task in job.models)
        models = [ModelResult(rounds_us=[[time]] * job.rounds) for time in times]
        return Result(models=models, runtime_versions={}, peak_memory_bytes=0)

    monkeypatch.setattr(HostRunner, "run", run)
    monkeypatch.setenv("POCKETRANK_CACHE", str(tmp_path / "cache"))


def speedup_of(compressed, dense, x, folder):
    bundle = pocketrank.export(compressed, x, folder, "onnx", "fp32", "size", dense, tune=False)
    return counted_us(bundle.file("onnx", "dense")) / counted_us(bundle.file("onnx"))


def quietly_compress(model, rows, **goal):
    return pocketrank.compress(
        model, [rows], target="onnx", distill_seconds=0, progress=str, **goal
    )


def test_a_speed_goal_is_met_and_not_overshot(tmp_path):
    convs = [nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU()]
    model = nn.Sequential(*convs, nn.Flatten(), nn.Linear(512, 64)).eval()
    images = torch.randn(64, 16, 8, 8)
    compressed = quietly_compress(model, images, speedup=2)
    assert 2 <= speedup_of(compressed, model, images[:1], tmp_path / "out") < 2.3


def test_a_drop_goal_holds_on_samples_that_compress_never_saw(tmp_path):
    basis = torch.randn(96, 96) * 0.8 ** torch.arange(96.0)[:, None]
    model = nn.Sequential(
        nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 5)
    )
    rows, unseen = (torch.randn(count, 96) @ basis for count in (1200, 4000))
    with torch.no_grad():
        model[4].weight *= 300
        model[4].bias -= model(rows).mean(0)
    compressed = quietly_compress(model, rows, max_drop=5)
    assert any(isinstance(layer, FactorizedLayer) for layer in compressed)
    changed = (compressed(unseen).argmax(1) != model(unseen).argmax(1)).float().mean()
    assert 0.005 < changed < 0.08
    assert speedup_of(compressed, model, rows[:1], tmp_path / "out") > 1.3
