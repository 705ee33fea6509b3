"""Getting the runner. A script stands in for Gradle here; the device tests use the real one."""

import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from pocketbench.android import apk, toolchain
from pocketbench.errors import PocketError
from pocketbench.manifest import sha256
from serving import serving

PINNED = toolchain.pinned_gradle(Path(__file__).parents[2] / "android_demo")


def build():
    return apk.runner_apk(None, lambda _: None)


def gradle_script(name, version=PINNED.version, steps=None):
    steps = (
        steps or f'test -f build.gradle.kts && mkdir build && echo {name} "$@" >build/runner.apk'
    )
    tell = f'[ "$1" = --version ] && echo "Gradle {version}" && exit'
    return f"#!/bin/sh\nPATH=/bin:/usr/bin\n{tell}\n{steps}\n"


def install(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script)
    path.chmod(0o755)


@pytest.fixture(autouse=True)
def download(tmp_path, monkeypatch):
    """A machine with only a JDK, and the Gradle that a local server offers it."""
    install(tmp_path / "jdk/bin/javac", "")
    (tmp_path / "jdk/release").write_text('JAVA_VERSION="21.0.1"\n')
    places = {"JAVA_HOME": "jdk", "PATH": "bin", "GRADLE_USER_HOME": "home"}
    for name, place in (places | {"POCKETRANK_CACHE": "cache"}).items():
        monkeypatch.setenv(name, str(tmp_path / place))
    archive = tmp_path / "gradle.zip"
    with zipfile.ZipFile(archive, "w") as content:
        content.writestr(f"gradle-{PINNED.version}/bin/gradle", gradle_script("fetched"))
    with serving(tmp_path) as address:
        served = replace(PINNED, url=f"{address}/gradle.zip", sha256=sha256(archive))
        monkeypatch.setattr(apk, "pinned_gradle", lambda _: served)
        yield archive


def test_the_project_pins_gradle_by_its_checksum():
    assert PINNED.url.startswith("https://") and len(bytes.fromhex(PINNED.sha256)) == 32


def test_gradle_is_fetched_once_and_the_runner_built_once(download, tmp_path):
    first = build()
    assert first.read_text().split() == ["fetched", "--no-daemon", "--console=plain", "apk"]
    download.unlink()
    first.unlink()
    assert build() == first
    shutil.rmtree(tmp_path / "cache/gradle")
    assert build() == first


@pytest.mark.parametrize(
    ("version", "used"), [("8.5", "fetched"), ("9.4", "installed"), ("10.0", "fetched")]
)
def test_an_installed_gradle_is_used_if_it_suits(tmp_path, version, used):
    install(tmp_path / "bin/gradle", gradle_script("installed", version))
    assert build().read_text().startswith(used)


def test_android_studios_gradle_is_used(tmp_path):
    name = f"gradle-{PINNED.version}"
    folder = tmp_path / f"home/wrapper/dists/{name}-bin/abc"
    install(folder / name / "bin/gradle", gradle_script("wrapper"))
    (folder / f"{name}-bin.zip.ok").touch()
    assert build().read_text().startswith("wrapper")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes() + b"more"), "wrong checksum"),
        (Path.unlink, "Could not fetch .*gradle.zip: File not found"),
    ],
)
def test_a_bad_download_is_never_run_or_kept(download, tmp_path, damage, message):
    damage(download)
    with pytest.raises(PocketError, match=f"{message}.*on PATH.*--runner"):
        build()
    assert not any((tmp_path / "cache/gradle").iterdir())


@pytest.mark.parametrize("version", ["1.8.0", "26"])
def test_a_jdk_that_gradle_cannot_use(tmp_path, monkeypatch, version):
    (tmp_path / "jdk/release").write_text(f'JAVA_VERSION="{version}"\n')
    monkeypatch.setattr(toolchain, "JDK_FOLDERS", ())
    monkeypatch.setattr(toolchain, "STUDIO_JDK", None)
    with pytest.raises(PocketError, match="install a JDK from 17 to 25"):
        build()


def test_a_failed_build_gives_its_cause_and_caches_nothing(tmp_path):
    steps = r"printf '* What went wrong:\nNo such\n> library.\n\n* Try:\n'; exit 1"
    install(tmp_path / "bin/gradle", gradle_script("", steps=steps))
    with pytest.raises(PocketError, match=r"No such > library\. See .*\.log"):
        build()
    assert not list(tmp_path.rglob("*.apk"))


def test_only_one_abi_and_what_is_needed_is_unpacked_and_always_alike(tmp_path):
    code = ["classes.dex", "classes2.dex"]
    libraries = ["libexecutorch.so", "libonnxruntime.so", "libunknown.so"]
    arm = [f"lib/arm64-v8a/{name}" for name in [*libraries, "lib$(x).so", "../../libout.so"]]
    with zipfile.ZipFile(tmp_path / "runner.apk", "w") as archive:
        for name in [*code, *arm, "lib/x86_64/libexecutorch.so"]:
            archive.writestr(name, name)
    (tmp_path / "parts").mkdir()
    parts = apk.RunnerParts(tmp_path / "runner.apk", "arm64-v8a", tmp_path / "parts")
    assert [file.read_text() for file in parts.libraries(["executorch"])] == [arm[0], arm[2]]
    assert len(list((tmp_path / "parts").iterdir())) == 3
    with zipfile.ZipFile(parts.code) as jar:
        assert [(e.filename, e.date_time[0]) for e in jar.infolist()] == [(n, 1980) for n in code]


@pytest.mark.parametrize("name", ["missing.apk", "text.apk", "."])
def test_a_wrong_prebuilt_runner(tmp_path, name):
    (tmp_path / "text.apk").write_text("text")
    with pytest.raises(PocketError, match="not a runner's APK"):
        apk.RunnerParts(tmp_path / name, "x86_64", tmp_path)
