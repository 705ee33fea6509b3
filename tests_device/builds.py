"""Builds android_demo with Gradle, on the SDK that .ci/install-android-build puts together."""

import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tools import REPOSITORY, TOOLS, run

GRADLE = TOOLS / "gradle/bin/gradle"
GRADLE_HOME = TOOLS / "gradle-home"
KEPT = REPOSITORY / "build/apk"
FIXTURES = Path(__file__).parent / "android"
# .github/workflows/android.yml runs the same, with Google's SDK and the real ExecuTorch.
APP_TASKS = (":app:assembleRelease", "testDebugUnitTest", ":app:assembleDebugAndroidTest")
JAVA = [
    Path(shutil.which("java") or "java").resolve(),
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Dfile.encoding=UTF-8",
]


@dataclass(frozen=True)
class Build:
    """`classes` is where android/tests.init.gradle copied the class path, numbered in order."""

    apk: Path
    classes: Path

    def java(self, *first):
        entries = [*first, *sorted(self.classes.iterdir())]
        return [*JAVA, "-cp", os.pathsep.join(map(str, entries))]


def keep(file, name):
    KEPT.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(file, KEPT / name))


@contextmanager
def gradle_daemon():
    """Yields a function that builds a project. The builds share one daemon."""
    places = {"GRADLE_USER_HOME": str(GRADLE_HOME), "ANDROID_HOME": str(TOOLS / "sdk")}

    def gradle(project, *tasks, classes=""):
        env = os.environ | places | {"POCKETRANK_TEST_CLASSES": str(classes)}
        return run(GRADLE, "--console=plain", "-p", project, *tasks, env=env, timeout=3600)

    try:
        yield gradle
    finally:
        run(GRADLE, "--stop", env=os.environ | places)


def documented(language):
    page = (REPOSITORY / "docs/app-integration.md").read_text()
    return re.findall(rf"```{language}\n(.+?)```", page, re.S)


def library_examples(folder_name):
    """The docs' examples for the library as Kotlin, each as a function in the list `examples`."""
    blocks = [code for code in documented("kotlin") if "ModelBundle" in code]
    opened = f'fromAssets(context, "{folder_name}")'
    bodies = (code.replace("fromAssets(context)", opened) for code in blocks)
    functions = "".join(f"{{ context, bitmap, values ->\n{body}}},\n" for body in bodies)
    return (
        "package dev.pocketrank.demo\n"
        "import dev.pocketrank.ModelBundle\n"
        "val examples = listOf<(android.content.Context, android.graphics.Bitmap, FloatArray)"
        f" -> Unit>(\n{functions})\n"
    )


def write_own_app(project, generated):
    """A bare app that takes the library and the bundle from a generated one, as the docs say."""
    shutil.copytree(FIXTURES / "own_app", project)
    products = shutil.ignore_patterns("build")
    for part in ("pocketrank", "app/src/main/assets"):
        shutil.copytree(generated / part, project / part, ignore=products)
    sources = project / "app/src/main/kotlin"
    (sources / "Examples.kt").write_text(library_examples("bundle"))
    for number, code in enumerate(documented("kotlin")):
        if code.startswith("import"):
            (sources / f"WithoutTheLibrary{number}.kt").write_text(code)
