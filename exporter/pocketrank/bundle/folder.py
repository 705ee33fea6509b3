"""Writes a folder all at once, so that a crash leaves the old bundle or the new one.

The folder itself stays, since it may be a mount point, and the user's files in it are never
touched. Our old files move out and the new ones move in. The manifest leaves first and comes
last, so a mixture never looks like a bundle, and the next run mends what a kill cut short.
"""

import errno
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pocketbench.cache import cache_folder
from pocketbench.errors import PocketError
from pocketbench.manifest import MANIFEST_FILE
from pocketbench.scratch import Scratch, is_scratch, others
from pocketrank.bundle.ownership import DENSE_FOLDER as DENSE_FOLDER
from pocketrank.bundle.ownership import MODULE_FILE as MODULE_FILE
from pocketrank.bundle.ownership import PAGE_FILE as PAGE_FILE
from pocketrank.bundle.ownership import REFERENCE_FOLDER as REFERENCE_FOLDER
from pocketrank.bundle.ownership import REPORT_FILE as REPORT_FILE
from pocketrank.bundle.ownership import manifest_in, replaced_files

_SHARED_FOLDERS = (DENSE_FOLDER, REFERENCE_FOLDER)
_SYSTEM_FILES = ("lost+found", ".DS_Store", ".Trashes", ".fseventsd", ".Spotlight-V100")
_INSIDE = ".pocketrank-"
# In the scratch folder. DRAFT becomes READY once every old file is in OLD.
_DRAFT, _READY, _OLD = "draft", "ready", "old"


def is_vacant(out: Path) -> bool:
    return not out.exists() or (
        out.is_dir()
        and all(entry.name in _SYSTEM_FILES or is_scratch(entry) for entry in out.iterdir())
    )


def _entries(folder: Path) -> list[str]:
    """What is moved as one piece, the manifest last."""
    names = []
    for entry in folder.glob("*"):
        is_shared = entry.name in _SHARED_FOLDERS and entry.is_dir() and not entry.is_symlink()
        names += [f"{entry.name}/{p.name}" for p in entry.iterdir()] if is_shared else [entry.name]
    return sorted(names, key=lambda name: name == MANIFEST_FILE)


def _make_way(out: Path, names: Iterable[str]) -> list[str]:
    """The old files that give way to `names`. Raises if one of the user's would have to."""
    if not is_vacant(out) and manifest_in(out) is None:
        raise PocketError(
            f"{out} exists and is not a bundle, or its {MANIFEST_FILE} is damaged. "
            "Choose a new or empty folder."
        )
    wanted = set(names)
    replaced = replaced_files(out, wanted)
    for name in sorted(wanted - set(replaced)):
        path = out / name
        if path.parent != out and (path.parent.is_symlink() or path.parent.is_file()):
            path = path.parent
        if os.path.lexists(path):
            raise PocketError(
                f"{path} is not part of the bundle there, and would be overwritten. "
                "Move it away, or choose another folder."
            )
    return replaced


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _drop_emptied_folders(out: Path, names: Iterable[str]) -> None:
    for folder in {(out / name).parent for name in names} - {out}:
        with suppress(OSError):
            folder.rmdir()


def _commit(work: Path, out: Path) -> None:
    if not out.exists():
        (work / _DRAFT).rename(out)
        return
    new = _entries(work / _DRAFT)
    old = _make_way(out, new)
    moves = [(out / name, work / _OLD / name) for name in old]
    moves += [(work / _DRAFT, work / _READY), *((work / _READY / name, out / name) for name in new)]
    begun = []
    try:
        for move in moves:
            begun.append(move)
            _move(*move)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                _move(target, source)
        raise
    finally:
        _drop_emptied_folders(out, old + new)


def _settle(scratch: Scratch, out: Path) -> None:
    """Finish or undo a commit that was cut short. If that fails, the files stay for next time."""
    side = scratch.folder / (_READY if (scratch.folder / _READY).exists() else _OLD)
    for name in _entries(side):
        if not os.path.lexists(out / name):
            _move(side / name, out / name)
    scratch.remove()


def _claim(out: Path) -> Scratch:
    beside = f".{out.name[:40]}.{zlib.crc32(os.fsencode(out.name)):08x}."
    if out.is_dir():
        scratch = Scratch.create(out, _INSIDE)
        with suppress(OSError):  # Nothing can be renamed out of a mount point, or into one.
            scratch.root = scratch.root.rename(out.with_name(beside + scratch.root.name[-8:]))
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        scratch = Scratch.create(out.parent, beside)
    try:
        for parent, prefix in ((out.parent, beside), (out, _INSIDE)):
            for abandoned in others(parent, prefix, scratch.root):
                if abandoned is None:
                    raise PocketError(f"Another export is writing {out}. Wait, or choose another.")
                _settle(abandoned, out)
    except BaseException:
        scratch.remove()
        raise
    return scratch


@contextmanager
def staged(out: Path, planned: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose content goes to `out` only if the block finishes.

    A file of the user's that has one of the `planned` names is reported before the work starts.
    """
    out = Path(os.path.realpath(out))
    try:
        scratch = _claim(out)
        try:
            _make_way(out, planned)
            (scratch.folder / _DRAFT).mkdir()
            yield scratch.folder / _DRAFT
            _commit(scratch.folder, out)
        finally:
            with scratch.marker:
                _settle(scratch, out)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cache_folder("logs")  # Raises if it is the converters' log that has no room.
        raise PocketError(f"Cannot write {out}: {error.strerror or error}.") from error
