"""`pocketrank app`: a demo project with a bundle inside."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from pocketbench.errors import PocketError
from pocketbench.formats import formats_for
from pocketbench.manifest import MANIFEST_FILE, Manifest, read_manifest
from pocketbench.templates import copy_template, keep_android_runtimes
from pocketrank.bundle.folder import is_vacant, staged
from pocketrank.bundle.privacy import without_local_paths

# An APK is a zip file without 64-bit offsets, and installs fail well before its end.
MAX_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Platform:
    bundle_folder: str
    next_step: str


PLATFORMS = {
    "android": Platform(
        "app/src/main/assets/bundle",
        "Open it in Android Studio and run `app`, or run `gradle :app:installRelease` in it.",
    ),
    "ios": Platform(
        "ModelBundle",
        "Open PocketrankDemo.xcodeproj in Xcode 16 or later, choose your signing team, and run.",
    ),
}


def _chosen_formats(platform_name: str, manifest: Manifest, to: str | None) -> list[str]:
    runnable = formats_for(platform_name)
    if to is None:
        if held := list(filter(manifest.file, runnable)):
            return held
        raise PocketError(
            f"The bundle has no model that the {platform_name} app runs. "
            f"Export it with --to {','.join(runnable)}."
        )
    named = [name.strip().lower() for name in to.split(",") if name.strip()]
    if not named or not set(named) <= set(runnable):
        raise PocketError(f"The {platform_name} app runs {', '.join(runnable)}, not {to!r}.")
    if missing := ",".join(name for name in named if not manifest.file(name)):
        raise PocketError(f"The bundle has no model for {missing}. Export it with --to {missing}.")
    return named


def write_app(platform_name: str, bundle: Path, out: Path, to: str | None = None) -> Manifest:
    """Returns the manifest in the app, from which the app learns all about the model at run time.

    `to` names formats, separated by commas. By default, the app has all that it can run.
    """
    platform, manifest = PLATFORMS[platform_name], read_manifest(bundle)
    formats = _chosen_formats(platform_name, manifest, to)
    manifest.files = [entry for entry in manifest.files if entry.format in formats]
    # An older bundle's notes may tell of the computer that made it.
    manifest.notes = list(map(without_local_paths, manifest.notes))
    manifest.failures = []  # They quote the user's source, and an app is given to others.
    if sum(entry.bytes for entry in manifest.files) > MAX_BYTES:
        raise PocketError("The models exceed an app's 2 GB. Export one format, or --no-baseline.")
    if not is_vacant(out):
        raise PocketError(f"{out} exists and is not empty. Choose a new folder.")
    with staged(out) as draft:
        copy_template(platform_name, draft)
        if platform_name == "android":
            keep_android_runtimes(draft, formats)
        packaged = draft / platform.bundle_folder
        for entry in manifest.members():
            source = (bundle / entry.path).resolve()
            target = packaged / source.relative_to(bundle.resolve())
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)
            entry.path = target.relative_to(packaged).as_posix()
        (packaged / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return manifest
