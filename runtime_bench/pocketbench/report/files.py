"""Writes a report whole or not at all."""

from pathlib import Path

from pocketbench.errors import PocketError
from pocketbench.scratch import replacing


def require_writable(path: Path, suffixes: tuple[str, ...]) -> None:
    """Checked before the slow work. The suffix keeps a slip from overwriting a model."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise PocketError(f"{path} must be the name of a {suffixes[0]} file.")
    path.parent.mkdir(parents=True, exist_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)
