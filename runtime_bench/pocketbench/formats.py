"""The model formats, and what each needs installed."""

import sys
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path

from pocketbench.errors import PocketError


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    suffix: str
    runtime_package: str
    # The demo app that runs it. What only iOS runs needs a Mac here, and picks its own threads.
    platform: str = "android"
    # What `bench --accelerator` can choose for it on a phone.
    accelerator: str | None = None
    # A pattern for the names of its native libraries on Android.
    android_libraries: str = ""

    @property
    def runs_on_host(self) -> bool:
        return self.platform != "ios" or sys.platform == "darwin"

    def runtime_version(self) -> str:
        return installed_version(self.runtime_package, extra=self.name)


FORMATS = {
    entry.name: entry
    for entry in (
        Format(
            "executorch",
            "ExecuTorch",
            ".pte",
            "executorch",
            android_libraries=r"libexecutorch|libfbjni|libc\+\+_shared",
        ),
        Format(
            "litert",
            "LiteRT",
            ".tflite",
            "ai-edge-litert",
            accelerator="gpu",
            android_libraries="libLiteRt|liblitert",
        ),
        Format("coreml", "Core ML", ".mlpackage", "coremltools", platform="ios"),
        Format(
            "onnx",
            "ONNX Runtime",
            ".onnx",
            "onnxruntime",
            accelerator="xnnpack",
            android_libraries="libonnxruntime",
        ),
    )
}


def formats_for(platform: str) -> tuple[str, ...]:
    return tuple(entry.name for entry in FORMATS.values() if entry.platform == platform)


def _install_line(extra: str) -> str:
    """Names the extra's own packages, so that it works wherever pocketrank came from."""
    from packaging.requirements import Requirement

    wanted = [
        f'"{entry.name}{entry.specifier}"'
        for entry in map(Requirement, requires("pocketrank") or ())
        if entry.marker and entry.marker.evaluate({"extra": extra})
    ]
    return f"pip install {' '.join(wanted)}"


def installed_version(package: str, extra: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        raise PocketError(f"{package} is not installed. Run: {_install_line(extra)}") from None


def format_of(path: Path) -> Format:
    for entry in FORMATS.values():
        if path.suffix.lower() == entry.suffix:
            return entry
    suffixes = ", ".join(entry.suffix for entry in FORMATS.values())
    raise PocketError(f"{path} is neither a bundle folder nor a model file ({suffixes}).")
