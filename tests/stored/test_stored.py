"""What earlier releases stored still opens. The files in v1 were written by commit b676a7b."""

import json
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import pocketrank
from checks import assert_close
from pocketbench.manifest import Manifest
from pocketbench.results import Results
from pocketrank.cli import cli
from pocketrank.compression.report.schema import Report

V1 = Path(__file__).with_name("v1")


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("bundle/manifest.json", Manifest),
        ("bundle/compression.json", Report),
        ("results.json", Results),
    ],
)
def test_no_field_is_lost(name, schema):
    text = (V1 / name).read_text()
    read = schema.model_validate_json(text)
    assert read.model_dump(mode="json", exclude_unset=True) == json.loads(text)


def test_the_bundle_benches_and_reports(tmp_path):
    arguments = ["bench", str(V1 / "bundle"), "--report", str(tmp_path / "page.html")]
    assert CliRunner().invoke(cli, arguments, catch_exceptions=False).exit_code == 0
    assert "The goal of 1.5x smaller was met" in (tmp_path / "page.html").read_text()


def test_the_saved_model_gives_the_stored_answer():
    manifest = Manifest.model_validate_json((V1 / "bundle/manifest.json").read_bytes())
    ports = manifest.inputs + manifest.outputs
    given, expected = (torch.from_numpy(port.read(V1 / "bundle")) for port in ports)
    assert_close(pocketrank.load(V1 / "bundle/compressed.safetensors")(given), expected)
