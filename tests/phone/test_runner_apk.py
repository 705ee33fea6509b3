"""Building the runner. A script stands in for Gradle, which needs the Android SDK."""

import shutil
import zipfile

import pytest

from pocketbench.android import apk
from pocketbench.errors import PocketError


def build():
    return apk.runner_apk(None, lambda _: None)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with an SDK and a JDK, and a function that installs a Gradle on it."""
    for name in ("sdk/licenses", "jdk/bin/javac", "gradle/bin", "gradle/lib"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "jdk/release").write_text('JAVA_VERSION="21.0.1"\n')
    for name in ("ANDROID_SDK_ROOT", "GRADLE_USER_HOME"):
        monkeypatch.delenv(name, raising=False)
    places = {"ANDROID_HOME": "sdk", "JAVA_HOME": "jdk", "PATH": "gradle/bin", "HOME": "home"}
    for name, place in (places | {"POCKETRANK_CACHE": "cache"}).items():
        monkeypatch.setenv(name, str(tmp_path / place))

    def install_gradle(script, version="9.3.1"):
        (tmp_path / f"gradle/lib/gradle-launcher-{version}.jar").touch()
        (tmp_path / "gradle/bin/gradle").write_text(f"#!/bin/sh\nPATH=/bin:/usr/bin\n{script}\n")
        (tmp_path / "gradle/bin/gradle").chmod(0o755)

    return install_gradle


def test_the_runner_is_built_once(machine, tmp_path):
    machine(
        f'test -f shell/build.gradle.kts && mkdir -p "$(dirname {apk.BUILT_APK})" '
        f'&& echo "$@" >{apk.BUILT_APK}'
    )
    first = build()
    assert ":shell:assembleRelease" in first.read_text()
    shutil.rmtree(tmp_path / "gradle")
    assert build() == first


def test_only_what_is_missing_is_named(machine, tmp_path):
    machine("exit 0", version="8.5")
    with pytest.raises(
        PocketError, match=r"install Gradle 9\.3\.1 or newer \(put it on PATH\)\. Or"
    ):
        build()
    shutil.rmtree(tmp_path / "sdk")
    with pytest.raises(PocketError, match=r"install the Android SDK[^;]*; Gradle.*--runner"):
        build()


def test_a_failed_build_gives_its_cause_and_caches_nothing(machine, tmp_path):
    machine(r"printf '* What went wrong:\nNo such\n> library.\n\n* Try:\n'; exit 1")
    with pytest.raises(PocketError, match=r"No such > library\. See .*\.log"):
        build()
    assert not list(tmp_path.rglob("*.apk"))


def test_only_one_abi_is_unpacked_and_always_alike(tmp_path):
    names = ["classes.dex", "classes2.dex", "lib/x86_64/liba.so", "lib/arm64-v8a/libc++_shared.so"]
    with zipfile.ZipFile(tmp_path / "runner.apk", "w") as archive:
        for name in [*names, "lib/arm64-v8a/lib$(x).so", "lib/arm64-v8a/../../libout.so"]:
            archive.writestr(name, name)
    (tmp_path / "parts").mkdir()
    library, code = apk.unpack(tmp_path / "runner.apk", "arm64-v8a", tmp_path / "parts")
    assert library.read_text() == names[3]
    with zipfile.ZipFile(code) as jar:
        assert [(e.filename, e.date_time[0]) for e in jar.infolist()] == [
            (n, 1980) for n in names[:2]
        ]


@pytest.mark.parametrize("name", ["missing.apk", "text.apk", "."])
def test_a_wrong_prebuilt_runner(tmp_path, name):
    (tmp_path / "text.apk").write_text("text")
    with pytest.raises(PocketError, match="not a runner's APK"):
        apk.unpack(tmp_path / name, "x86_64", tmp_path)
