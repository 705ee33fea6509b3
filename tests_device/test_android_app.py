"""The runner and the apps as Gradle builds them, and what the app's screen showed."""

import json
import re
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image

from builds import APP_TASKS
from photos import as_in_training
from pocketbench.android.apk import RunnerParts
from pocketbench.android.process import MAIN_CLASS
from pocketbench.formats import FORMATS
from pocketbench.manifest import read_manifest
from pocketbench.templates import ANDROID_RUNTIMES
from tools import REPOSITORY, run

LITERT = {"libLiteRt.so", "liblitert_jni.so"}
GPU = {"libLiteRtClGlAccelerator.so"}
ONNX = {"libonnxruntime.so", "libonnxruntime4j_jni.so"}
# The stand-in for ExecuTorch has no library of its own, but has the real one's dependencies.
EXECUTORCH = {"libfbjni.so", "libc++_shared.so"}
EVERY_LIBRARY = LITERT | GPU | ONNX | EXECUTORCH


def libraries(apk):
    with zipfile.ZipFile(apk) as archive:
        return {name for name in archive.namelist() if name.endswith(".so")}


def for_abis(names, *abis):
    return {f"lib/{abi}/{name}" for abi in abis for name in names}


def has_class(archive_path, name):
    with zipfile.ZipFile(archive_path) as archive:
        code = [archive.read(entry) for entry in archive.namelist() if entry.endswith(".dex")]
    assert code and all(dex.startswith(b"dex\n") for dex in code)
    return any(f"L{name.replace('.', '/')};".encode() in dex for dex in code)


def android_manifest(apk):
    return run("aapt", "dump", "xmltree", apk, "AndroidManifest.xml")


@pytest.mark.parametrize("name", ["executorch", "litert", "onnx"])
def test_each_aar_matches_the_exporters_runtime(name):
    listing = (REPOSITORY / "android_demo" / ANDROID_RUNTIMES).read_text()
    assert re.findall(rf"^{name}=.*:(.+)$", listing, re.M) == [FORMATS[name].runtime_version()]


def test_the_runner_holds_its_code_and_every_runtime(runner_build, tmp_path):
    assert libraries(runner_build.apk) == for_abis(EVERY_LIBRARY, "arm64-v8a", "x86_64")
    code = RunnerParts(runner_build.apk, "arm64-v8a", tmp_path).code
    assert "pocketrank-runtimes.properties" in zipfile.ZipFile(code).namelist()
    # Each of these is named only by its own library, so it is there because that was dexed.
    inner = ["ai.onnxruntime.OrtUtil", "com.facebook.jni.HybridData", "kotlin.UShortArray"]
    for name in [MAIN_CLASS, "org.tensorflow.lite.NativeInterpreterWrapper", *inner]:
        assert has_class(code, name), name


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        (["litert"], LITERT),
        (["litert", "gpu"], LITERT | GPU),
        (["onnx", "xnnpack"], ONNX),
        (["executorch"], EXECUTORCH),
    ],
)
def test_a_run_gets_its_libraries_and_all_that_they_link(runner_build, tmp_path, needs, expected):
    files = RunnerParts(runner_build.apk, "arm64-v8a", tmp_path).libraries(needs)
    assert {file.name for file in files} == expected
    linked = re.findall(r"NEEDED.*\[(.+)\]", run("aarch64-linux-gnu-readelf", "-d", *files))
    assert "libc.so" in linked and set(linked) & EVERY_LIBRARY <= expected


def test_every_unit_test_ran_and_passed(apps):
    reports = apps.project.glob("*/build/test-results/testDebugUnitTest/*.xml")
    cases = [case for report in reports for case in ElementTree.parse(report).iter("testcase")]
    written = sum(f.read_text().count("@Test") for f in apps.project.glob("*/src/test/**/*.kt"))
    assert len(cases) == written > 15
    assert [case.get("name") for case in cases if len(case)] == []  # A child is a failure or skip.


def test_an_app_holds_only_its_bundles_runtimes(apps):
    assert libraries(apps.full.apk) == for_abis(EVERY_LIBRARY, "arm64-v8a")
    assert libraries(apps.litert) == for_abis(LITERT | GPU, "arm64-v8a")
    assert not has_class(apps.litert, "ai.onnxruntime.OrtSession")


def test_a_litert_app_is_under_25_mb_without_its_models(apps):
    with zipfile.ZipFile(apps.litert) as archive:
        assets = [e for e in archive.infolist() if e.filename.startswith("assets/bundle/")]
    assert {e.filename.rpartition(".")[2] for e in assets} == {"json", "bin", "tflite"}
    assert apps.litert.stat().st_size - sum(entry.compress_size for entry in assets) < 25e6


def test_an_app_holds_its_bundle_unchanged(apps):
    with zipfile.ZipFile(apps.full.apk) as archive:
        for entry in read_manifest(apps.bundle).members():
            packaged = archive.read(f"assets/bundle/{entry.path}")
            assert packaged == (apps.bundle / entry.path).read_bytes()


def test_the_apps_ask_for_no_permission_and_start_nothing_else(apps):
    for apk in (apps.full.apk, apps.litert):
        assert run("aapt", "dump", "permissions", apk).split() == [
            "package:",
            "dev.pocketrank.demo",
        ]
        started = re.findall(r'E: (?:provider|service).*\n.*?"(.+?)"', android_manifest(apk))
        assert started == ["androidx.core.content.FileProvider"]


def test_the_library_works_in_a_shrunk_app_of_ones_own(apps):
    assert libraries(apps.own) == for_abis(EVERY_LIBRARY, "arm64-v8a")
    assert "Telemetry" not in android_manifest(apps.own)
    runtimes = [f"dev.pocketrank.engine.{name}Models" for name in ("ExecuTorch", "LiteRt", "Onnx")]
    for name in [*runtimes, "ai.onnxruntime.TensorInfo", "com.google.ai.edge.litert.TensorBuffer"]:
        assert has_class(apps.own, name), name
    assert not has_class(apps.own, "dev.pocketrank.engine.Job")
    assert "pocketrank-runtimes.properties" in zipfile.ZipFile(apps.own).namelist()


@pytest.fixture
def screen(apps):
    """What ScreenTest.kt left of its way from the start to a shared file."""
    return apps.project / "app/build/outputs/screen"


def test_the_screen_showed_pytorchs_answers(apps, screen):
    settings = read_manifest(apps.bundle).image_classifier
    pixels = as_in_training(Image.open(screen / "photo.png").convert("RGB"), settings)
    with torch.no_grad():
        probabilities = apps.model(pixels[None])[0].softmax(0)
    shown = json.loads((screen / "shown.json").read_text())["guesses"]
    labels, percents = shown[::2], [float(text.rstrip("%")) for text in shown[1::2]]
    assert len(labels) == 5 and labels[0] == "Sunset" and percents == sorted(percents, reverse=True)
    expected = [100 * probabilities[settings.labels.index(label)] for label in labels]
    np.testing.assert_allclose(percents, expected, atol=0.5)


def test_bench_reads_the_shared_file_and_finds_the_screens_interval(screen, command):
    (entry,) = command("bench", screen / "race.json", "--json").comparisons
    assert (entry["name"], entry["format"]) == ("scenes", "onnx")
    assert entry["device"].startswith("emulator: ") and entry["dense"]["error"] < 1e-4
    assert len(entry["model"]["round_medians_us"]) == 20
    shown = json.loads((screen / "shown.json").read_text())["races"][-1]
    interval = [entry["speedup"]["low"], entry["speedup"]["high"]]
    np.testing.assert_allclose([*map(float, re.findall(r"\d+\.\d+", shown))], interval, atol=0.0051)


def test_the_workflow_builds_what_these_tests_build():
    workflow = (REPOSITORY / ".github/workflows/android.yml").read_text()
    assert f"gradle -p build/app {' '.join(APP_TASKS)}" in workflow
    assert "gradle -p build/litert :app:assembleRelease" in workflow
    assert "gradle -p android_demo/shell apk" in workflow
