"""Builds android_demo as far as that goes without the Android SDK, and runs it on a JVM."""

import os
import re
import shutil
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tools import REPOSITORY, TOOLS, run

PROJECT = REPOSITORY / "android_demo"
JARS = TOOLS / "jars"
FRAMEWORK = JARS / "android-all.jar"
FRAMEWORK_RESOURCES = "/usr/share/android-framework-res/framework-res.apk"
AARS = ("onnxruntime-android", "tensorflow-lite", "tensorflow-lite-api")
VERSIONS = tomllib.loads((PROJECT / "gradle/libs.versions.toml").read_text())["versions"]
JAVA = [
    Path(shutil.which("java") or "java").resolve(),
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
]
TOOLS_NODE = "{http://schemas.android.com/tools}node"


def class_path(*entries):
    return os.pathsep.join(map(str, entries))


def link_resources(project, module, package, folder):
    """Link one module's manifest, resources and assets into an APK, and write its R.java."""
    main, apk = project / module / "src/main", folder / f"{module}.apk"
    # What the Android plugin does first: name the package, and apply the merge markers.
    text = (main / "AndroidManifest.xml").read_text().replace("${applicationId}", package)
    manifest = ElementTree.fromstring(text)
    manifest.set("package", package)
    for parent in manifest.iter():
        parent[:] = [child for child in parent if child.get(TOOLS_NODE) != "remove"]
    ElementTree.ElementTree(manifest).write(folder / "AndroidManifest.xml")
    inputs = ["-A", main / "assets"] if (main / "assets").exists() else []
    if (main / "res").exists():
        run("aapt2", "compile", "--dir", main / "res", "-o", folder / "resources.zip")
        inputs.append(folder / "resources.zip")
    run(
        *("aapt2", "link", "-I", FRAMEWORK_RESOURCES, "--min-sdk-version", "28", "-o", apk),
        *("--manifest", folder / "AndroidManifest.xml", "--java", folder / "generated", *inputs),
    )
    return apk


@dataclass(frozen=True)
class Build:
    classes: Path

    @property
    def java(self):
        """ONNX Runtime's desktop jar takes the place of its AAR."""
        names = ("kotlin-stdlib", "junit", "hamcrest-core", "onnxruntime", "android-all")
        return [*JAVA, "-cp", class_path(self.classes, *(JARS / f"{name}.jar" for name in names))]


def _write_examples(folder):
    folder.mkdir()
    page = (REPOSITORY / "docs/app-integration.md").read_text()
    for number, code in enumerate(re.findall(r"```kotlin\n(.+?)```", page, re.S)):
        (folder / f"Example{number}.kt").write_text(code)
    return folder


def compile_project(folder):
    """Every module with its tests, and the examples in the docs."""
    sources = [*PROJECT.glob("*/src/*/kotlin"), Path(__file__).parent / "kotlin"]
    sources.append(_write_examples(folder / "examples"))
    link_resources(PROJECT, "app", "dev.pocketrank.demo", folder)
    fields = "".join(
        f'public static final String {name.upper()}_VERSION = "{VERSIONS[name]}";'
        for name in ("executorch", "litert")
    )
    (folder / "generated/BuildConfig.java").write_text(
        f"package dev.pocketrank.runner; public final class BuildConfig {{ {fields} }}"
    )
    classes = folder / "classes"
    run("javac", "-d", classes, *(folder / "generated").rglob("*.java"))
    libraries = [classes, FRAMEWORK, JARS / "kotlin-stdlib.jar", JARS / "junit.jar"]
    for name in AARS:
        with zipfile.ZipFile(JARS / f"{name}.aar") as aar:
            libraries.append(aar.extract("classes.jar", folder / name))
    compiler = class_path(*JARS.glob("kotlin*.jar"), JARS / "annotations.jar")
    run(
        *(*JAVA, "-cp", compiler, "org.jetbrains.kotlin.cli.jvm.K2JVMCompiler"),
        *("-no-stdlib", "-no-reflect", "-Werror", "-jvm-target", "11", "-d", classes),
        *("-cp", class_path(*libraries), *sources),
    )
    return Build(classes)
