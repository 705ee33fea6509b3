"""The app's error measure against pocketbench's, on the outputs of a real bundle."""

import json
import shutil

import numpy as np
import pytest
import torch

import pocketrank
from pocketbench.accuracy import DISCRETE, relative_error
from pocketbench.manifest import read_manifest

TRIALS = 60


class Detector(torch.nn.Module):
    """Coordinates in the hundreds beside small scores, a masked score, and a class for each row."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)
        self.register_buffer("sizes", torch.tensor([500.0] * 4 + [0.01] * 4))
        self.register_buffer("banned", torch.arange(8) == 0)

    def forward(self, x):
        y = self.layer(x)
        return y * self.sizes, y.masked_fill(self.banned, -torch.inf), y.argmax(1)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    torch.manual_seed(0)
    out = tmp_path_factory.mktemp("detector") / "net"
    pocketrank.export(Detector(), (torch.randn(6, 8),), out, ["onnx"], tune=False, baseline=False)
    return out


def spoiled(expected, random):
    """The outputs, with a few values of one of them changed."""
    outputs = [array.copy() for array in expected]
    values = outputs[random.integers(len(outputs))].reshape(-1)
    changes = [1e-3, 0.5, np.nan, np.inf] if values.dtype.kind == "f" else [1, 2]
    with np.errstate(invalid="ignore"):
        values[random.choice(values.size, random.integers(4))] += random.choice(changes)
    return outputs


@pytest.mark.parametrize("has_scales", [True, False])
def test_the_app_measures_error_as_bench_does(detector, drive, tmp_path, has_scales):
    bundle = shutil.copytree(detector, tmp_path / "net")
    ports = read_manifest(bundle).outputs
    expected = [port.read(bundle) for port in ports]
    scales = [port.scales.read(bundle) for port in ports]
    assert scales[0].max() > 100 * scales[0].min() > 0 and DISCRETE in scales[2]
    if not has_scales:
        manifest, scales = json.loads((bundle / "manifest.json").read_text()), []
        for port in manifest["outputs"]:
            del port["scales"]
        (bundle / "manifest.json").write_text(json.dumps(manifest))

    random, errors = np.random.default_rng(0), []
    for number in range(TRIALS):
        outputs, folder = spoiled(expected, random), bundle / f"trials/{number:02}"
        folder.mkdir(parents=True)
        for place, values in enumerate(outputs):
            values.tofile(folder / str(place))
        errors.append(relative_error(outputs, expected, scales))
    assert {0, np.inf} < set(errors) and len(set(errors)) > 10
    np.testing.assert_allclose(list(map(float, drive("errors", bundle))), errors, rtol=1e-9)
