"""Which files in an earlier bundle are ours. All the others are the user's."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pocketbench.formats import FORMATS
from pocketbench.manifest import MANIFEST_FILE, Manifest, sha256

DENSE_FOLDER = "dense"
REFERENCE_FOLDER = "reference"
# What `compress` adds to a bundle.
REPORT_FILE, PAGE_FILE = "compression.json", "compression.html"
MODULE_FILE = "compressed.safetensors"

_SUFFIXES = "|".join(re.escape(entry.suffix) for entry in FORMATS.values())
# A manifest is only a file, so its word is not taken for any other name.
_MEMBER = re.compile(
    rf"({DENSE_FOLDER}/)?model(\.xnnpack)?({_SUFFIXES})|{REFERENCE_FOLDER}/[\w.-]+\.bin"
)


def _document(path: Path, kind: str) -> dict[str, Any] | None:
    """Read loosely, since a bundle of any version may be replaced."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        fields = json.loads(path.read_bytes())
        if fields["kind"] == kind:
            return dict(fields)
    return None


def manifest_in(folder: Path) -> dict[str, Any] | None:
    return _document(folder / MANIFEST_FILE, Manifest.model_fields["kind"].default)


def report_in(folder: Path) -> dict[str, Any] | None:
    return _document(folder / REPORT_FILE, "pocketrank compression")


def _listed(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        if _MEMBER.fullmatch(str(value.get("path"))):
            yield value["path"], value.get("sha256")
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from _listed(part)


def _has_digest(path: Path, digest: Any) -> bool:
    return path.exists() and sha256(path) == digest


def replaced_files(bundle: Path, rewritten: set[str]) -> list[str]:
    """What must go for a new bundle that holds the files `rewritten`, the manifest first.

    A file that was changed since, and the saved model, stay unless their names are needed.
    """
    manifest = manifest_in(bundle)
    if manifest is None:
        return []
    names = [MANIFEST_FILE] + [
        name
        for name, digest in _listed(manifest)
        if (bundle / name).parent == (bundle / name).parent.resolve()
        and (name in rewritten or _has_digest(bundle / name, digest))
    ]
    if report := report_in(bundle):
        names += [REPORT_FILE, PAGE_FILE]
        digest = report.get("module_sha256")  # A model that was trained on and saved here differs.
        if MODULE_FILE in rewritten and (not digest or _has_digest(bundle / MODULE_FILE, digest)):
            names.append(MODULE_FILE)
    return [name for name in dict.fromkeys(names) if os.path.lexists(bundle / name)]
