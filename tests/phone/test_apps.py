"""`pocketrank app`, from the clone and from a wheel."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from hatchling.builders.wheel import WheelBuilder

import pocketrank
from pocketbench.errors import PocketError
from pocketbench.manifest import Failure, read_manifest
from pocketbench.templates import ANDROID_RUNTIMES, copy_template
from pocketrank.apps import write_app
from pocketrank.nn import TTLinear

REPOSITORY = Path(__file__).parents[2]
ASSETS = "app/src/main/assets/bundle"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def runtimes(project):
    return re.findall(r"^(\w+)=", (project / ANDROID_RUNTIMES).read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    out = tmp_path_factory.mktemp("bundle") / 'a "$name" <b>'
    model, example = TTLinear((4, 4), (4, 4), 2), (torch.randn(1, 16),)
    pocketrank.export(model, example, out, ["onnx"], tune=False)
    (out / "private notes.txt").write_text("not for the app")
    return out


def test_the_project_is_the_template_and_the_listed_files(bundle, tmp_path):
    write_app("android", bundle, tmp_path / "app")
    assert read_manifest(tmp_path / "app" / ASSETS) == read_manifest(bundle)
    assert set(contents(bundle)) - set(contents(tmp_path / "app" / ASSETS)) == {"private notes.txt"}
    shutil.rmtree(tmp_path / "app" / ASSETS)
    copy_template("android", tmp_path / "template")
    app, template = contents(tmp_path / "app"), contents(tmp_path / "template")
    assert app.keys() == template.keys()
    assert [name for name in app if app[name] != template[name]] == [ANDROID_RUNTIMES]
    assert runtimes(tmp_path / "app") == ["onnx"]


@pytest.fixture
def two_formats(bundle, tmp_path):
    """`app` only copies the files, so the ONNX files can be listed as LiteRT's too."""
    manifest = read_manifest(bundle)
    copy = shutil.copytree(bundle, tmp_path / "two")
    for entry in list(manifest.files):
        path = entry.path.replace(".onnx", ".tflite")
        shutil.copy(copy / entry.path, copy / path)
        manifest.files.append(entry.model_copy(update={"format": "litert", "path": path}))
    (copy / "manifest.json").write_text(manifest.model_dump_json())
    return copy


@pytest.mark.parametrize(
    ("to", "kept"), [(None, ["litert", "onnx"]), ("litert", ["litert"]), (" ONNX, ", ["onnx"])]
)
def test_an_app_has_only_the_chosen_runtimes(two_formats, tmp_path, to, kept):
    write_app("android", two_formats, tmp_path / "app", to)
    assert runtimes(tmp_path / "app") == kept
    assert (
        sorted({entry.format for entry in read_manifest(tmp_path / "app" / ASSETS).files}) == kept
    )
    assert len(list((tmp_path / "app" / ASSETS).rglob("model.*"))) == 2 * len(kept)


@pytest.mark.parametrize(
    ("to", "message"),
    [
        ("onnx,litert", "Export it with --to litert"),
        ("coreml", "runs executorch, litert, onnx, not 'coreml'"),
        (",", "runs executorch, litert, onnx"),
    ],
)
def test_a_format_that_cannot_be_included(bundle, tmp_path, to, message):
    with pytest.raises(PocketError, match=message):
        write_app("android", bundle, tmp_path / "app", to)
    assert not any(tmp_path.iterdir())


def test_the_scales_are_shipped_and_the_failures_are_not(bundle, tmp_path):
    manifest = read_manifest(bundle)
    manifest.failures = [Failure(format="litert", role="model", reason="x = secret_formula(x)")]
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    (copy / "manifest.json").write_text(manifest.model_dump_json())
    write_app("android", copy, tmp_path / "app")
    shipped, scales = contents(tmp_path / "app" / ASSETS), manifest.outputs[0].scales.path
    assert shipped[scales] == (bundle / scales).read_bytes()
    assert not any(b"secret_formula" in data for data in contents(tmp_path / "app").values())


def test_nothing_is_overwritten(bundle):
    before = contents(bundle)
    for out in (bundle, bundle / "manifest.json"):
        with pytest.raises(PocketError, match="Choose a new folder"):
            write_app("android", bundle, out)
    assert contents(bundle) == before


def test_a_bundle_without_the_platforms_format(bundle, tmp_path):
    with pytest.raises(PocketError, match="--to coreml"):
        write_app("ios", bundle, tmp_path / "app")
    assert not any(tmp_path.iterdir())


def test_a_wheel_carries_both_projects(bundle, tmp_path):
    (wheel,) = WheelBuilder(str(REPOSITORY)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    for platform in ("android", "ios"):
        copy_template(platform, tmp_path / platform)
        assert contents(site / f"pocketbench/{platform}_demo") == contents(tmp_path / platform)

    (site / "pocketbench/android_demo/from the wheel").touch()
    command = [sys.executable, "-m", "pocketrank", "app", "android", bundle, "--out", "MyApp"]
    env = os.environ | {"PYTHONPATH": str(site)}
    said = subprocess.check_output([*command, "--to", "onnx"], cwd=tmp_path, env=env, text=True)
    assert re.search("with ONNX Runtime.*can only race.*image_classifier", " ".join(said.split()))
    assert (tmp_path / "MyApp/from the wheel").exists()
    assert read_manifest(tmp_path / "MyApp" / ASSETS).files
