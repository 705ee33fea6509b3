"""The manual's examples run as printed. The device tests compile its Kotlin."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from typer.main import get_command
from typer.testing import CliRunner

import pocketrank
from pocketbench.manifest import read_manifest
from pocketrank.cli import cli
from pocketrank.compression import pipeline

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODEL = """
from torch import nn
from torchvision import transforms

def build():
    layers = nn.Linear(192, 1024), nn.ReLU(), nn.Linear(1024, 2048), nn.ReLU(), nn.Linear(2048, 10)
    model = nn.Sequential(nn.AvgPool2d(28), nn.Flatten(), *layers)
    model.preprocess = transforms.ToTensor()
    return model
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    words = [shlex.split(line, comments=True) for line in lines]
    return [each[1:] for each in words if each[:1] == ["pocketrank"]]


def my_net():
    return nn.Sequential(nn.Linear(1024, 2048), nn.ReLU(), nn.Linear(2048, 1024))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline, "DISTILLATION_STEPS", 5)


# test_architecture.py runs that page's examples.
WITH_PYTHON = [p for p in PAGES if blocks(p, "python") and p.name != "architecture.md"]


@pytest.mark.parametrize("page", WITH_PYTHON, ids=lambda p: p.name)
@pytest.mark.slow
def test_python(page, tmp_path):
    rows = torch.randn(64, 1024)
    names = {"pocketrank": pocketrank, "MyNet": my_net, "model": my_net()}
    names |= {"loader": DataLoader(rows, 16), "x": rows[:1]}
    for code in blocks(page, "python"):
        exec(code, names)
    bundles = [read_manifest(path) for path in tmp_path.glob("build/*")]
    assert all(bundle.layers and bundle.file("litert").verified for bundle in bundles)
    assert bundles or (tmp_path / "model.safetensors").exists()


def test_every_command_line_parses():
    lines = [line for page in PAGES for line in commands(page)]
    assert len(lines) >= 10
    for name, *arguments in lines:
        get_command(cli).commands[name].make_context(name, arguments)


@pytest.mark.slow
def test_the_readmes_commands_with_a_small_model_for_the_pretrained_one(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(24, 8, 8, 3))):
        Image.fromarray(pixels.astype("uint8")).resize((224, 224)).save(f"photos/{number}.jpg")
    for line in commands(PAGES[0]):
        line = ["model.py:build" if word.startswith("timm:") else word for word in line]
        # Whether a speed goal can be met depends on the machine; a size goal does not.
        line = ["--size-ratio" if word == "--speedup" else word for word in line]
        assert CliRunner().invoke(cli, line, catch_exceptions=False).exit_code == 0
    assert not read_manifest(tmp_path / "build/r18").failures
    assert (tmp_path / "net.html").exists() and list(tmp_path.glob("MyApp/**/model.tflite"))
