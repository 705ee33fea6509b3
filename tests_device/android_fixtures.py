"""The runner and the apps, each built once. Gradle needs the network, so before the lab opens."""

import json
import os
import runpy
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import ai_edge_litert
import numpy as np
import pytest
import torch

import builds
from android_libraries import make_loadable
from builds import APP_TASKS, Build, keep
from gpu_and_swift import unpacked
from pocketbench.android import apk, toolchain
from pocketbench.manifest import sha256
from pocketrank.apps import write_app
from serving import serving
from tools import REPOSITORY, run

ARM_APK = "app/build/outputs/apk/release/app-arm64-v8a-release.apk"


@pytest.fixture(scope="session")
def runner_build(environment, tmp_path_factory):
    """Built as `bench` does it with only a JDK, and left in its cache. Gradle is served locally."""
    folder = tmp_path_factory.mktemp("runner")
    pinned = toolchain.pinned_gradle(REPOSITORY / "android_demo")
    installed = builds.GRADLE.resolve().parents[1]
    archive = folder / "gradle.zip"
    run("jar", "-c0Mf", archive, "-C", installed.parent, installed.name)
    with pytest.MonkeyPatch.context() as patch, serving(folder) as address:
        served = replace(pinned, url=f"{address}/gradle.zip", sha256=sha256(archive))
        patch.setattr(apk, "pinned_gradle", lambda _: served)
        patch.setenv("PATH", "/usr/bin:/bin")
        patch.delenv("ANDROID_HOME", raising=False)
        patch.setenv("GRADLE_USER_HOME", str(builds.GRADLE_HOME))
        patch.setenv("POCKETRANK_TEST_CLASSES", str(folder / "classes"))
        built = apk.runner_apk(None, print)
    keep(built, "runner-with-executorch-stand-in.apk")
    return Build(built, folder / "classes")


@pytest.fixture(scope="session")
def kotlin_runner(runner_build):
    """The runner's classes on a JVM, where ONNX Runtime's desktop jar takes its AAR's place."""
    return runner_build.java(builds.TOOLS / "jars/onnxruntime.jar")


@pytest.fixture(scope="session")
def with_android_libraries(runner_build, tmp_path_factory):
    """An environment in which a JVM loads the runner's own x86-64 LiteRT and ONNX Runtime.

    The GPU is the desktop's WebGPU accelerator on a software driver, in the place of OpenCL.
    """
    folder, vulkan = tmp_path_factory.mktemp("libraries"), unpacked("vulkan")
    make_loadable(apk.RunnerParts(runner_build.apk, "x86_64", folder).libraries(["litert", "onnx"]))
    shutil.copy(Path(ai_edge_litert.__file__).parent / "libLiteRtWebGpuAccelerator.so", folder)
    (driver,) = vulkan.glob("usr/share/vulkan/icd.d/lvp_icd*.json")
    return os.environ | {
        "LD_LIBRARY_PATH": f"{folder}:{vulkan}/usr/lib/x86_64-linux-gnu",
        "VK_ICD_FILENAMES": driver,
        "MESA_SHADER_CACHE_DIR": folder,
    }


@dataclass(frozen=True)
class Apps:
    model: torch.nn.Module
    bundle: Path
    project: Path
    full: Build
    litert: Path
    own: Path


@pytest.fixture(scope="session")
def apps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apps")
    sample = runpy.run_path(str(REPOSITORY / ".github/sample_bundle.py"))
    model, bundle, project = sample["trained_model"](), folder / "scenes", folder / "full"
    sample["export"](model, bundle, ["executorch", "litert", "onnx"])
    for name, to in {"full": None, "litert": "litert", "onnx": "onnx"}.items():
        write_app("android", bundle, folder / name, to)
    builds.write_own_app(folder / "own", project)

    sources = shutil.copytree(builds.FIXTURES / "kotlin", project / "app/src/test/kotlin/added")
    (sources / "Examples.kt").write_text(builds.library_examples("by hand"))
    by_hand = project / "app/src/debug/assets/by hand"
    shutil.copytree(folder / "onnx/app/src/main/assets/bundle", by_hand)
    with builds.gradle_daemon() as gradle:
        gradle(project, *APP_TASKS, classes=folder / "classes")
        gradle(folder / "litert", ":app:assembleRelease")
        gradle(folder / "own", ":app:assembleRelease")

    for screenshot in project.glob("app/build/outputs/screen/*.png"):
        keep(screenshot, screenshot.name)
    full = keep(project / ARM_APK, "app-with-executorch-stand-in.apk")
    litert = keep(folder / "litert" / ARM_APK, "app-litert.apk")
    (own,) = folder.glob("own/app/build/outputs/apk/release/*.apk")
    return Apps(model, bundle, project, Build(full, folder / "classes"), litert, own)


@pytest.fixture
def drive(apps, with_android_libraries, tmp_path):
    """Runs a command of android/kotlin/Drive.kt. Pictures among `words` are passed as files."""

    def as_word(place, word):
        if not hasattr(word, "getpixel"):
            return json.dumps(word)
        pixels = np.asarray(word).astype(np.int64) @ [1 << 16, 1 << 8, 1]
        np.array([*word.size, *pixels.flat], dtype=">i4").tofile(tmp_path / f"photo{place}")
        return tmp_path / f"photo{place}"

    def call(command, path, *words, backend="ONNX"):
        words = [as_word(place, word) for place, word in enumerate(words)]
        main = [*apps.full.java(), f"-Dbackend={backend}", "dev.pocketrank.demo.Drive"]
        run(*main, tmp_path / "answer", command, path, *words, env=with_android_libraries)
        return json.loads((tmp_path / "answer").read_text())[0]

    return call
