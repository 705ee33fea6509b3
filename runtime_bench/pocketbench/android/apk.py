"""Gets the runner's APK, prebuilt or through Gradle, and unpacks what one phone needs of it."""

import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from filelock import FileLock
from packaging.version import Version

from pocketbench.cache import cache_folder
from pocketbench.errors import PocketError
from pocketbench.manifest import sha256
from pocketbench.runners import Progress
from pocketbench.templates import copy_template

DEX_ARCHIVE = "runner.jar"
BUILT_APK = "shell/build/outputs/apk/release/shell-release-unsigned.apk"
BUILD_TIMEOUT_SECONDS = 1800
MIN_JAVA = 17
PREBUILT_ADVICE = "Or give a prebuilt runner with --runner or POCKETRANK_RUNNER."


def _android_sdk() -> Path | None:
    named = filter(None, map(os.environ.get, ("ANDROID_HOME", "ANDROID_SDK_ROOT")))
    places = [*map(Path, named), Path.home() / "Android/Sdk", Path.home() / "Library/Android/sdk"]
    return next((place for place in places if (place / "licenses").is_dir()), None)


def _java_home() -> Path | None:
    javac = shutil.which("javac")
    places = [
        os.environ.get("JAVA_HOME"),
        javac and Path(javac).resolve().parents[1],
        "/Applications/Android Studio.app/Contents/jbr/Contents/Home",
        *Path("/Library/Java/JavaVirtualMachines").glob("*/Contents/Home"),
    ]
    for home in map(Path, filter(None, places)):
        if (home / "release").is_file() and (home / "bin/javac").exists():
            major = re.search(r'JAVA_VERSION="(\d+)', (home / "release").read_text())
            if major and int(major[1]) >= MIN_JAVA:
                return home
    return None


def _gradle(oldest: Version) -> Path | None:
    """From PATH, or among those that Android Studio and Gradle wrappers have downloaded."""
    on_path = shutil.which("gradle")
    home = Path(os.environ.get("GRADLE_USER_HOME") or Path.home() / ".gradle")
    downloaded = sorted(home.glob("wrapper/dists/*/*/gradle-*/bin/gradle"))
    for launcher in ([Path(on_path)] if on_path else []) + downloaded:
        jars = launcher.resolve().parents[1].glob("lib/gradle-launcher-*.jar")
        versions = re.findall(r"launcher-(\d+(?:\.\d+)+)", " ".join(jar.name for jar in jars))
        # A shim hides its version; if that is too old, the build says so.
        if not versions or Version(versions[0]) >= oldest:
            return launcher
    return None


def _build(project: Path, apk: Path, progress: Progress) -> None:
    wrapper = (project / "gradle/wrapper/gradle-wrapper.properties").read_text()
    oldest = re.findall(r"gradle-([\d.]+)-bin", wrapper)[0]
    sdk, java, gradle = _android_sdk(), _java_home(), _gradle(Version(oldest))
    if not (sdk and java and gradle):
        needs = {
            "the Android SDK, with its licences accepted (set ANDROID_HOME)": sdk,
            f"a JDK, {MIN_JAVA} or newer (set JAVA_HOME)": java,
            f"Gradle {oldest} or newer (put it on PATH)": gradle,
        }
        missing = "; ".join(need for need, found in needs.items() if not found)
        raise PocketError(f"To build the phone's runner, install {missing}. {PREBUILT_ADVICE}")
    progress("Building the phone's runner with Gradle; this happens once")
    log = apk.with_suffix(".log")
    try:
        with log.open("w") as output:
            subprocess.run(
                [gradle, "--no-daemon", "--console=plain", ":shell:assembleRelease"],
                cwd=project,
                env=os.environ | {"ANDROID_HOME": str(sdk), "JAVA_HOME": str(java)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=BUILD_TIMEOUT_SECONDS,
                check=True,
            )
        (project / BUILT_APK).replace(apk)
    except (subprocess.SubprocessError, OSError) as error:
        causes = re.findall(r"What went wrong:\n(.+?)\n\n", log.read_text(errors="replace"), re.S)
        cause = " ".join(causes[0].split())[:400] if causes else error
        raise PocketError(
            f"Gradle could not build the phone's runner: {cause} See {log}. {PREBUILT_ADVICE}"
        ) from error


def runner_apk(prebuilt: str | None, progress: Progress) -> Path:
    if prebuilt:
        return Path(prebuilt)
    cache = cache_folder("android-runner")
    with FileLock(cache / "lock"), TemporaryDirectory(dir=cache) as scratch:
        project = Path(scratch) / "project"
        copy_template("android", project)
        apk = cache / f"{sha256(project)[:16]}.apk"
        if not apk.exists():
            _build(project, apk, progress)
    return apk


def unpack(apk: Path, abi: str, folder: Path) -> list[Path]:
    """Write the code and one ABI's libraries, which are far smaller than the APK, to `folder`."""
    try:
        with zipfile.ZipFile(apk) as archive:
            names = sorted(archive.namelist())
            code = [name for name in names if re.fullmatch(r"classes\d*\.dex", name)]
            libraries = [n for n in names if re.fullmatch(r"lib/[\w-]+/[\w+.-]+\.so", n, re.A)]
            abis = sorted({PurePosixPath(name).parent.name for name in libraries})
            if not code or not libraries:
                raise zipfile.BadZipFile("it lacks code or native libraries")
            if abi not in abis:
                raise PocketError(f"The runner is for {' and '.join(abis)} phones, not for {abi}.")
            with zipfile.ZipFile(folder / DEX_ARCHIVE, "w") as jar:
                for name in code:  # A bare ZipInfo has a fixed date, which keeps the hash stable.
                    jar.writestr(zipfile.ZipInfo(name), archive.read(name))
            for library in map(PurePosixPath, libraries):
                if library.parent.name == abi:
                    (folder / library.name).write_bytes(archive.read(str(library)))
    except (zipfile.BadZipFile, FileNotFoundError, IsADirectoryError) as error:
        raise PocketError(
            f"{apk} is not a runner's APK ({error}). Build one with `gradle "
            ":shell:assembleRelease` in android_demo."
        ) from error
    return sorted(folder.iterdir())
