"""Working folders that a later run clears up, if the run that made them was killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

# It tells our folders from the user's, and is locked for as long as their maker lives.
_MARKER = "made-by-pocketrank.lock"


@dataclass
class Scratch:
    root: Path
    marker: BinaryIO

    @classmethod
    def create(cls, parent: Path, prefix: str) -> Self:
        root = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        scratch = cls(root, (root / "unlocked").open("wb"))
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(scratch.marker, fcntl.LOCK_EX)
        (root / "unlocked").rename(root / _MARKER)
        scratch.folder.mkdir()
        return scratch

    @property
    def folder(self) -> Path:
        return self.root / "work"

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)  # The marker goes last.
        self.marker.close()
        shutil.rmtree(self.root, ignore_errors=True)


def is_scratch(path: Path) -> bool:
    return not path.is_symlink() and os.path.isfile(path / _MARKER)  # noqa: PTH113


def others(parent: Path, prefix: str, own: Path | None = None) -> Iterator[Scratch | None]:
    """The abandoned folders, each now ours to remove, and None for each one in use."""
    with suppress(OSError):
        for root in list(parent.iterdir()):
            with suppress(OSError):
                if root.name.startswith(prefix) and root != own and is_scratch(root):
                    yield from _taken_over(root)


def _taken_over(root: Path) -> Iterator[Scratch | None]:
    with (root / _MARKER).open("r+b") as marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            yield Scratch(root, marker)


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    prefix = ".pocketrank.draft-" if parent else "pocketrank-"
    parent = parent or Path(tempfile.gettempdir())
    for abandoned in filter(None, others(parent, prefix)):
        abandoned.remove()
    scratch = Scratch.create(parent, prefix)
    try:
        yield scratch.folder
    finally:
        scratch.remove()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield the name of a draft, which becomes `path` only if the block finishes."""
    with temporary_folder(path.parent) as folder:
        yield folder / path.name
        (folder / path.name).replace(path)
