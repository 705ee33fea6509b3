"""The Kotlin, compiled against the Android framework, with its logic run on a JVM."""

import json
import re
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import jvm
import pocketrank
from pocketbench.android.process import MAIN_CLASS
from pocketbench.formats import FORMATS
from pocketrank.apps import write_app
from tools import run


@pytest.fixture
def drive(kotlin, tmp_path):
    def call(command, path, *photos):
        files = [tmp_path / f"photo{number}" for number in range(len(photos))]
        for photo, file in zip(photos, files, strict=True):
            pixels = np.asarray(photo).astype(np.int64) @ [1 << 16, 1 << 8, 1]
            np.array([*photo.size, *pixels.flat], dtype=">i4").tofile(file)
        java, *options = kotlin.java
        main = "dev.pocketrank.demo.Drive"
        return json.loads(run(java, "-Dfile.encoding=UTF-8", *options, main, command, path, *files))

    return call


def photo(width, height):
    # Mid-range, since where overshoot is clipped depends on which axis Pillow resizes first.
    noise = np.random.default_rng(width).integers(48, 208, (height, width, 3), dtype=np.uint8)
    return Image.fromarray(noise)


def as_in_training(image, settings):
    steps = [
        transforms.Resize(
            int(settings.height / settings.crop_share),
            transforms.InterpolationMode(settings.interpolation),
        ),
        transforms.CenterCrop(settings.height),
        transforms.ToTensor(),
        transforms.Normalize(settings.mean, settings.std),
    ]
    return transforms.Compose(steps)(image)


def test_the_unit_tests_pass(kotlin):
    suites = ["dev.pocketrank.runner.JobTest", "dev.pocketrank.demo.LogicTest"]
    written = sum(
        file.read_text().count("@Test") for file in jvm.PROJECT.glob("*/src/test/**/*.kt")
    )
    assert f"OK ({written} tests)" in run(*kotlin.java, "org.junit.runner.JUnitCore", *suites)


@pytest.mark.parametrize("name", ["executorch", "litert", "onnx"])
def test_each_aar_matches_the_exporters_runtime(name):
    key = "onnxruntime" if name == "onnx" else name
    assert jvm.VERSIONS[key] == FORMATS[name].runtime_version()


def test_the_harness_starts_a_class_that_exists(kotlin):
    signature = "public static final void main(java.lang.String[])"
    assert signature in run("javap", "-cp", kotlin.classes, MAIN_CLASS)


def test_a_written_project_links_with_its_bundle(bundle, tmp_path):
    write_app("android", bundle.path, tmp_path / "project")
    apk = jvm.link_resources(tmp_path / "project", "app", "dev.pocketrank.demo", tmp_path)
    with zipfile.ZipFile(apk) as archive:
        manifest = json.loads(archive.read("assets/bundle/manifest.json"))
        for entry in manifest["files"] + manifest["inputs"] + manifest["outputs"]:
            packaged = archive.read(f"assets/bundle/{entry['path']}")
            assert packaged == (bundle.path / entry["path"]).read_bytes()
    assert "name='dev.pocketrank.demo.MainActivity'" in run("aapt", "dump", "badging", apk)
    assert jvm.link_resources(tmp_path / "project", "shell", "dev.pocketrank.shell", tmp_path)


def test_the_app_removes_all_that_onnx_runtime_adds_to_its_manifest():
    with zipfile.ZipFile(jvm.JARS / "onnxruntime-android.aar") as aar:
        added = re.findall(r'android:name="(.+?)"', aar.read("AndroidManifest.xml").decode())
    manifest = (jvm.PROJECT / "app/src/main/AndroidManifest.xml").read_text()
    removed = re.findall(r'android:name="([^"]+)"[^>]*tools:node="remove"', manifest)
    assert "android.permission.INTERNET" in added and sorted(added) == sorted(removed)


def test_a_pte_files_inputs_are_read(bundle, drive):
    assert drive("inputs", bundle.file("executorch")) == [[[1, 3, 24, 32], "float32"]]


@pytest.mark.parametrize(
    ("interpolation", "layout"), [("bicubic", "as_pytorch"), ("bilinear", "channels_last")]
)
def test_preprocessing_matches_torchvision(bundle, edited, drive, interpolation, layout):
    changes = {"height": 32, "width": 32, "interpolation": interpolation}
    settings = bundle.manifest.image_classifier.model_copy(update=changes)
    port = bundle.manifest.inputs[0].model_copy(update={"layout": layout})
    photos = [photo(*size) for size in [(200, 150), (61, 133), (36, 36), (20, 27)]]
    answers = drive("preprocess", edited(image_classifier=settings, inputs=[port]), *photos)
    for image, values in zip(photos, answers, strict=True):
        expected = as_in_training(image, settings)
        expected = expected.permute(1, 2, 0) if layout == "channels_last" else expected
        # Pillow rounds to whole levels after each axis; one level is 0.018.
        np.testing.assert_allclose(values, expected.flatten(), atol=0.025)


def test_a_photo_gets_pytorchs_labels(bundle, model, drive):
    settings, image = bundle.manifest.image_classifier, photo(36, 27)  # Needs no resizing.
    crop = transforms.functional.to_tensor(transforms.functional.center_crop(image, [24, 32]))
    with torch.no_grad():
        scores = model(transforms.functional.normalize(crop, settings.mean, settings.std)[None])
    probabilities, classes = scores[0].softmax(0).topk(5)
    labels, found = zip(*drive("classify", bundle.path, image), strict=True)
    assert list(labels) == [settings.labels[index] for index in classes]
    np.testing.assert_allclose(found, probabilities, rtol=1e-4)


def test_bench_reads_a_shared_race_back(bundle, drive, command, tmp_path):
    (tmp_path / "race.json").write_text(json.dumps(drive("race", bundle.path)))
    (entry,) = command("bench", tmp_path / "race.json", "--json").comparisons
    assert (entry["name"], entry["format"], entry["device"]) == ("net", "onnx", "emulator: a JVM")
    assert entry["speedup"] and entry["dense"]["error"] < 1e-4
    assert len(entry["model"]["round_medians_us"]) == 20


def test_a_baseline_that_is_another_model(model, example, drive, command, tmp_path):
    other = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(example.numel(), 16))
    pocketrank.export(model, (example,), tmp_path / "net", ["onnx"], baseline=other, tune=False)
    write_app("android", tmp_path / "net", tmp_path / "project")
    packaged = tmp_path / "project/app/src/main/assets/bundle"
    assert "speed-up" in drive("summary", packaged)[0]
    assert command("bench", packaged, "--json").comparisons[0]["speedup"]


def test_another_kind_of_model_gets_the_race_alone(edited, drive):
    summary, classifies = drive("summary", edited(image_classifier=None))
    assert "speed-up" in summary and not classifies


def test_the_app_shows_no_speedup_for_wrong_numbers(bundle, onnx_bundle, drive):
    reference = bundle.manifest.outputs[0]
    (-reference.read(onnx_bundle)).tofile(onnx_bundle / reference.path)
    summary, _ = drive("summary", onnx_bundle)
    assert "wrong numbers" in summary and "speed-up" not in summary
