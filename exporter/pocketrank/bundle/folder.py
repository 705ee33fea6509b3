"""Writes a folder all at once, so that a crash leaves the old bundle or the new one."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pocketbench.cache import cache_folder
from pocketbench.errors import PocketError
from pocketbench.formats import FORMATS
from pocketbench.manifest import MANIFEST_FILE, Manifest

DENSE_FOLDER = "dense"
REFERENCE_FOLDER = "reference"
# What `compress` adds to a bundle.
REPORT_FILE, PAGE_FILE = "compression.json", "compression.html"
MODULE_FILE = "compressed.safetensors"


def _is_bundle(folder: Path) -> bool:
    manifest = folder / MANIFEST_FILE
    return (
        manifest.is_file()
        and Manifest.model_fields["kind"].default.encode() in manifest.read_bytes()
    )


def check_destination(out: Path) -> None:
    if out.exists() and not (out.is_dir() and (_is_bundle(out) or not any(out.iterdir()))):
        raise PocketError(f"{out} exists and is not a bundle. Choose a new or empty folder.")
    if Path.cwd().is_relative_to(out):
        raise PocketError(f"{out} is replaced whole, so export from outside it.")


def _keep_user_files(old: Path, new: Path) -> None:
    """What a user put into the old bundle, such as notes or a report, moves to the new one."""
    models = [f"model{entry.suffix}" for entry in FORMATS.values()]
    ours = [MANIFEST_FILE, REPORT_FILE, PAGE_FILE, *models]
    ours += [f"{DENSE_FOLDER}/{name}" for name in models]
    ours += [f"{REFERENCE_FOLDER}/{side}_*.bin" for side in ("input", "output", "dense_output")]
    skipped = {path for pattern in ours for path in old.glob(pattern)}

    def ignored(folder: str, names: list[str]) -> list[str]:
        paths = [Path(folder, name) for name in names]
        rewritten = [p for p in paths if (new / p.relative_to(old)).is_file()]
        emptied = [p for p in paths if p.is_dir() and {*p.iterdir()} and {*p.iterdir()} <= skipped]
        return [path.name for path in paths if path in {*skipped, *rewritten, *emptied}]

    shutil.copytree(old, new, symlinks=True, ignore=ignored, dirs_exist_ok=True)


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `out` only if the block finishes."""
    out = out.resolve()
    draft, previous = (out.with_name(f".{out.name}.{state}") for state in ("partial", "previous"))
    lock = FileLock(cache_folder("locks") / hashlib.sha256(os.fsencode(out)).hexdigest())
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise PocketError(f"Another export is writing {out}. Wait, or choose another.") from None
    try:
        if previous.exists() and not out.exists():
            previous.rename(out)  # An earlier export was killed between its two renames.
        check_destination(out)
        for leftover in (draft, previous):
            shutil.rmtree(leftover, ignore_errors=True)
        draft.mkdir(parents=True)
        yield draft
        check_destination(out)
        if out.exists():
            _keep_user_files(out, draft)
            out.rename(previous)
        draft.rename(out)
        shutil.rmtree(previous, ignore_errors=True)
    except OSError as error:
        raise PocketError(f"Cannot write {out}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        lock.release()
