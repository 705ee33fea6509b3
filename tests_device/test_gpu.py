"""Exported files through LiteRT's real GPU compiler, on Mesa's software Vulkan driver."""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import gpu_models
import pocketrank
from gpu_and_swift import unpacked
from pocketbench.accuracy import relative_error
from pocketbench.subjects import subjects_in
from pocketrank.backends.litert.gpu import gpu_fit
from pocketrank.nn import TTGRU, CPConv2d, TTLinear
from single_ops import single_ops
from tools import run

KINDS = ["linear_layers", "conv_layers", "embedding_layers", "recurrent_layers", "pruned_layers"]
CASES = [(kind, precision) for kind in KINDS for precision in ("fp32", "fp16", "int8")]
CASES += [("image_network", "fp32"), ("image_network", "int8")]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def on_gpu(tmp_path):
    """For each pair of a file's bytes and inputs: its outputs, or None if it is refused."""
    root = unpacked("vulkan")
    (driver,) = root.glob("usr/share/vulkan/icd.d/lvp_icd*.json")
    libraries = root / "usr/lib/x86_64-linux-gnu"
    environment = os.environ | {"VK_ICD_FILENAMES": driver, "LD_LIBRARY_PATH": libraries}
    environment["MESA_SHADER_CACHE_DIR"] = tmp_path

    def outputs(jobs):
        paths = [tmp_path / f"{number}.tflite" for number in range(len(jobs))]
        for path, (content, inputs) in zip(paths, jobs, strict=True):
            path.write_bytes(content)
            np.savez(path.with_suffix(".in.npz"), *inputs)
        run(sys.executable, Path(__file__).parent / "run_on_gpu.py", *paths, env=environment)
        results = [path.with_suffix(".out.npz") for path in paths]
        return [list(np.load(path).values()) if path.exists() else None for path in results]

    return outputs


@pytest.fixture
def export(tmp_path):
    def exported(model, example, **options):
        options |= {"baseline": False, "tune": False, "prefer": "size", "max_drop": 100}
        return pocketrank.export(model.eval(), example, tmp_path / "bundle", ["litert"], **options)

    return exported


def like(x):
    return torch.randn_like(x) if x.is_floating_point() else torch.randint_like(x, 1000)


def inputs_of(bundle):
    return [port.read(bundle.path) for port in bundle.manifest.inputs]


def is_right_on_gpu(bundle, on_gpu):
    """As `bench` judges it, against PyTorch's outputs."""
    (outputs,) = on_gpu([(bundle.file("litert").read_bytes(), inputs_of(bundle))])
    ports = bundle.manifest.outputs
    expected, scales = (
        [p.read(bundle.path) for p in ports],
        [p.scales.read(bundle.path) for p in ports],
    )
    tolerance = bundle.manifest.file("litert").tolerance
    return outputs is not None and relative_error(outputs, expected, scales) <= tolerance


@pytest.mark.parametrize(("kind", "precision"), CASES)
def test_every_layer_kind_gives_pytorchs_numbers(export, on_gpu, kind, precision):
    model, example = getattr(gpu_models, kind)()
    samples = [tuple(map(like, example)) for _ in range(16)] if precision == "int8" else None
    bundle = export(model, example, precision=precision, calibration=samples)
    assert bundle.manifest.file("litert").gpu.model_dump() == {"suits": True, "reason": None}
    assert is_right_on_gpu(bundle, on_gpu)


def test_a_sparse_file_is_marked(export, on_gpu):
    bundle = export(*gpu_models.pruned_layers(zeros=0.95))
    fit = bundle.manifest.file("litert").gpu
    assert not fit.suits and "sparsely" in fit.reason
    assert not is_right_on_gpu(bundle, on_gpu)
    for accelerator, obstacle in [("gpu", fit.reason), (None, None)]:
        assert subjects_in([bundle.path], accelerator)[0].model.obstacle == obstacle


@pytest.mark.parametrize(
    ("layer", "shape", "suits"),
    [
        (lambda: TTLinear((4, 8), (8, 4), 4), (1, 32), True),
        (lambda: CPConv2d(8, 16, 3, 8), (2, 8, 6, 6), False),
        (lambda: TTGRU((4, 4), (4, 4), 3, batch_first=True), (1, 2, 16), False),
    ],
)
def test_a_dynamic_batch_runs_or_is_marked(export, on_gpu, layer, shape, suits):
    bundle = export(layer(), [torch.randn(shape)], dynamic_batch=True)
    fit = bundle.manifest.file("litert").gpu
    assert fit.suits == is_right_on_gpu(bundle, on_gpu) == suits
    assert suits or "export a fixed batch" in fit.reason


def test_the_verdict_is_the_compilers_for_each_operation(export, on_gpu, tmp_path):
    bundle = export(*gpu_models.operations())
    parts = single_ops(bundle.file("litert"), inputs_of(bundle))
    results = on_gpu([(content, inputs) for content, inputs, _ in parts.values()])
    verdicts, outcomes, is_close = {}, {}, partial(np.allclose, rtol=1e-3, atol=1e-4)
    for (title, (content, _, expected)), outputs in zip(parts.items(), results, strict=True):
        (tmp_path / "part.tflite").write_bytes(content)
        verdicts[title] = gpu_fit(tmp_path / "part.tflite").suits
        # The CPU clamps a sum of -inf to the lowest float.
        found, expected = ([*map(np.nan_to_num, side or [])] for side in (outputs, expected))
        outcomes[title] = all(map(is_close, found, expected)) and outputs is not None
    assert not [title for title in parts if outcomes[title] != verdicts[title]]
    assert sum(outcomes.values()) > 100 and len(outcomes) - sum(outcomes.values()) > 15
    assert not bundle.manifest.file("litert").gpu.suits
