import json
import shutil
import sys

import pytest
import torch

import pocketrank
from android_fixtures import apps, drive, kotlin_runner, runner_build, with_android_libraries  # noqa: F401
from lab import open_lab, wait_for
from pocketbench.manifest import ImageClassifier
from pocketrank.cli import main
from pocketrank.nn import CPConv2d, TTLinear
from tools import TOOLS

CLASSIFIER = ImageClassifier(
    height=24,
    width=32,
    crop_share=0.875,
    interpolation="bicubic",
    mean=[0.485, 0.456, 0.406],
    std=[0.229, 0.224, 0.225],
    labels=[f'label "{number}" é' for number in range(16)],
)


def pytest_configure():
    if not (TOOLS / "stamp").exists():
        raise pytest.UsageError("The device tools are missing. As root: .ci/install-device-tools")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("POCKETRANK_RUNNER", raising=False)
        patch.setenv("POCKETRANK_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.setenv("ADB_SERVER_SOCKET", "tcp:127.0.0.1:5037")
        yield


@pytest.fixture(scope="session")
def model():
    """A CP conv and a TT layer."""
    torch.manual_seed(0)
    layers = [
        torch.nn.Conv2d(3, 32, 3, stride=2, padding=1),
        CPConv2d(32, 32, 3, rank=16, padding=1),
        torch.nn.ReLU(),
        torch.nn.AvgPool2d(4),
        torch.nn.Flatten(),
        TTLinear((8, 8, 6), (8, 8, 8), 4),
        torch.nn.Linear(512, 16),
    ]
    return torch.nn.Sequential(*layers).eval()


@pytest.fixture(scope="session")
def example():
    return torch.randn(1, 3, 24, 32, generator=torch.Generator().manual_seed(1))


@pytest.fixture(scope="session")
def bundle(model, example, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundles") / "net"
    return pocketrank.export(model, (example,), out, tune=False, image_classifier=CLASSIFIER)


@pytest.fixture
def edited(bundle, tmp_path):
    """Makes a copy of the bundle that lists only some formats, with its manifest changed."""

    def copy(formats=("onnx",), **changes):
        folder = shutil.copytree(bundle, tmp_path / "edited", dirs_exist_ok=True)
        manifest = bundle.manifest.model_copy(deep=True, update=changes)
        manifest.files = [entry for entry in manifest.files if entry.format in formats]
        (folder / "manifest.json").write_text(manifest.model_dump_json())
        return folder

    return copy


@pytest.fixture
def onnx_bundle(edited):
    return edited()


@pytest.fixture(scope="session")
def lab(runner_build, tmp_path_factory):  # noqa: F811
    with open_lab(tmp_path_factory.mktemp("lab"), [runner_build.classes]) as opened:
        yield opened


@pytest.fixture(scope="session")
def devices(lab):
    with lab.device("One") as first, lab.device("Two") as second:
        yield first, second


def _connected(device):
    """Every test also shows that the device is left clean, however the test ended."""
    device.reset()
    device.connect()
    yield device
    device.lab.client.disconnect("")
    wait_for(lambda: not device.leftovers(), f"the removal of {device.leftovers()}", seconds=15)


@pytest.fixture
def phone(devices):
    yield from _connected(devices[0])


@pytest.fixture
def second_phone(devices):
    yield from _connected(devices[1])


class Reply:
    def __init__(self, status, captured):
        self.status, self.stdout = status, captured.out
        self.text = " ".join((captured.out + captured.err).split())

    @property
    def comparisons(self):
        return json.loads(self.stdout)["comparisons"]


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs the `pocketrank` command."""
    monkeypatch.setattr("pocketrank.backends.processes.stop_processes", lambda: None)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["pocketrank", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        return Reply(ending.value.code, capsys.readouterr())

    return run
