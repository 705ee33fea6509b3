"""Finds a JDK, and finds or fetches Gradle."""

import os
import re
import shutil
import subprocess
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from packaging.version import Version

from pocketbench.cache import cache_folder, writing_to_cache
from pocketbench.errors import PocketError
from pocketbench.manifest import sha256
from pocketbench.progress import Progress
from pocketbench.scratch import temporary_folder

# Those that the pinned Gradle runs on.
JAVA_VERSIONS = range(17, 26)
JDK_FOLDERS = ("usr/lib/jvm/*", "Library/Java/JavaVirtualMachines/*/Contents/Home")
STUDIO_JDK = "/Applications/Android Studio.app/Contents/jbr/Contents/Home"
LAUNCHER = "gradle.bat" if os.name == "nt" else "gradle"
TIMEOUT_SECONDS = 120
PREBUILT_ADVICE = "Or give a prebuilt runner with --runner or POCKETRANK_RUNNER."


@dataclass(frozen=True)
class Distribution:
    url: str
    sha256: str
    version: Version


def pinned_gradle(project: Path) -> Distribution:
    text = (project / "gradle/wrapper/gradle-wrapper.properties").read_text(encoding="utf-8")
    fields = dict(re.findall(r"^(\w+)=(\S+)", text.replace("\\:", ":"), re.MULTILINE))
    url = fields["distributionUrl"]
    version = Version(re.findall(r"gradle-([\d.]+)-bin", url)[0])
    return Distribution(url, fields["distributionSha256Sum"], version)


def find_jdk() -> Path:
    javac = shutil.which("javac")
    places = [
        os.environ.get("JAVA_HOME"),
        javac and Path(javac).resolve().parents[1],
        STUDIO_JDK,
        *(home for pattern in JDK_FOLDERS for home in sorted(Path("/").glob(pattern))),
    ]
    for home in map(Path, filter(None, places)):
        if (home / "release").is_file() and shutil.which("javac", path=home / "bin"):
            major = re.search(rb'JAVA_VERSION="(\d+)', (home / "release").read_bytes())
            if major and int(major[1]) in JAVA_VERSIONS:
                return home
    raise PocketError(
        f"To build the phone's runner, install a JDK from {JAVA_VERSIONS[0]} to "
        f"{JAVA_VERSIONS[-1]}, and set JAVA_HOME to it. {PREBUILT_ADVICE}"
    )


def _suits(launcher: str, pinned: Version, jdk: Path) -> bool:
    """A later major release can drop what the pinned plugins use."""
    with suppress(subprocess.SubprocessError, OSError):
        reply = subprocess.check_output(
            [launcher, "--version"],
            env=os.environ | {"JAVA_HOME": str(jdk)},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=TIMEOUT_SECONDS,
        )
        if found := re.search(rb"^Gradle (\d+(?:\.\d+)+)", reply, re.MULTILINE):
            return pinned <= Version(found[1].decode()) < Version(f"{pinned.major + 1}")
    return False


def _download(pinned: Distribution, archive: Path) -> None:
    advice = f"Try again, or put Gradle {pinned.version} on PATH. {PREBUILT_ADVICE}"
    try:
        with urlopen(pinned.url, timeout=TIMEOUT_SECONDS) as reply, archive.open("wb") as stream:
            shutil.copyfileobj(reply, stream)
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise PocketError(f"Could not fetch {pinned.url}: {cause}. {advice}") from None
    if sha256(archive) != pinned.sha256:
        raise PocketError(f"{pinned.url} arrived with the wrong checksum. {advice}")


def find_gradle(pinned: Distribution, jdk: Path, progress: Progress) -> Path:
    """From PATH, from those that Android Studio and wrappers have fetched, or else fetched now."""
    on_path = shutil.which("gradle")
    if on_path and _suits(on_path, pinned.version, jdk):
        return Path(on_path).absolute()
    name = f"gradle-{pinned.version}"
    home = Path(os.environ.get("GRADLE_USER_HOME") or Path.home() / ".gradle").absolute()
    # A wrapper leaves its .ok file once it has unpacked everything.
    for marker in home.glob(f"wrapper/dists/{name}-*/*/*.ok"):
        if (launcher := marker.parent / name / "bin" / LAUNCHER).is_file():
            return launcher
    own = cache_folder("gradle") / name
    if not own.exists():
        progress(f"Fetching Gradle {pinned.version}; this happens once")
        with writing_to_cache(), temporary_folder(own.parent) as scratch:
            _download(pinned, scratch / "gradle.zip")
            with zipfile.ZipFile(scratch / "gradle.zip") as archive:
                archive.extractall(scratch)
            (scratch / name / "bin" / LAUNCHER).chmod(0o755)
            (scratch / name).rename(own)
    return own / "bin" / LAUNCHER
