"""Gets the runner's APK, prebuilt or through Gradle, and unpacks what one phone needs of it."""

import os
import re
import subprocess
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from filelock import FileLock

from pocketbench.android.toolchain import PREBUILT_ADVICE, find_gradle, find_jdk, pinned_gradle
from pocketbench.cache import cache_folder
from pocketbench.errors import PocketError
from pocketbench.formats import FORMATS
from pocketbench.manifest import sha256
from pocketbench.progress import Progress
from pocketbench.scratch import temporary_folder
from pocketbench.templates import copy_template

DEX_ARCHIVE = "runner.jar"
BUILT_APK = "shell/build/runner.apk"
BUILD_TIMEOUT_SECONDS = 1800
CODE = re.compile(r"classes\d*\.dex|pocketrank-runtimes\.properties")
LIBRARY = re.compile(r"lib/[\w-]+/[\w+.-]+\.so", re.ASCII)
# The format or accelerator that needs a library. The first match counts; with none, every run does.
NEEDED_BY = {r"libLiteRt.*Accelerator": "gpu"} | {
    entry.android_libraries: entry.name for entry in FORMATS.values() if entry.android_libraries
}


def _build(project: Path, apk: Path, progress: Progress) -> None:
    jdk = find_jdk()
    gradle = find_gradle(pinned_gradle(project), jdk, progress)
    progress("Building the phone's runner with Gradle; this happens once")
    log = apk.with_suffix(".log")
    try:
        with log.open("w") as output:
            subprocess.run(
                [gradle, "--no-daemon", "--console=plain", "apk"],
                cwd=project / "shell",
                env=os.environ | {"JAVA_HOME": str(jdk)},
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
    with FileLock(cache / "lock"), temporary_folder(cache) as scratch:
        project = scratch / "project"
        copy_template("android", project)
        apk = cache / f"{sha256(project)[:16]}.apk"
        if not apk.exists():
            _build(project, apk, progress)
    return apk


def _needed_by(library: str) -> str | None:
    return next((need for name, need in NEEDED_BY.items() if re.match(name, library)), None)


class RunnerParts:
    """The code and one ABI's libraries. Each is written to `folder` when it is first needed."""

    def __init__(self, apk: Path, abi: str, folder: Path) -> None:
        self._apk, self._folder = apk, folder
        with self._opened() as archive:
            names = sorted(archive.namelist())
            code = list(filter(CODE.fullmatch, names))
            libraries = list(map(PurePosixPath, filter(LIBRARY.fullmatch, names)))
            if "classes.dex" not in code or not libraries:
                raise zipfile.BadZipFile("it lacks code or native libraries")
            abis = sorted({library.parent.name for library in libraries})
            if abi not in abis:
                raise PocketError(f"The runner is for {' and '.join(abis)} phones, not for {abi}.")
            self._libraries = [library for library in libraries if library.parent.name == abi]
            self.code = folder / DEX_ARCHIVE
            with zipfile.ZipFile(self.code, "w") as jar:
                for name in code:  # A bare ZipInfo has a fixed date, which keeps the hash stable.
                    jar.writestr(zipfile.ZipInfo(name), archive.read(name))

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._apk) as archive:
                yield archive
        except (zipfile.BadZipFile, FileNotFoundError, IsADirectoryError) as error:
            raise PocketError(
                f"{self._apk} is not a runner's APK ({error}). Leave out --runner and "
                "POCKETRANK_RUNNER to have one built."
            ) from error

    def libraries(self, needs: Collection[str]) -> list[Path]:
        """For a run that uses the formats and accelerators in `needs`."""
        wanted = [entry for entry in self._libraries if _needed_by(entry.name) in {None, *needs}]
        with self._opened() as archive:
            for entry in wanted:
                if not (self._folder / entry.name).exists():
                    (self._folder / entry.name).write_bytes(archive.read(str(entry)))
        return [self._folder / entry.name for entry in wanted]
