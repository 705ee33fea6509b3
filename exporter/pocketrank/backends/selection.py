"""Settles which formats an export makes, before any slow work."""

from collections.abc import Iterable

from pocketbench.errors import PocketError
from pocketrank.backends import BACKENDS, backend_named
from pocketrank.backends.base import Backend


def select_backends(to: str | Iterable[str] | None) -> tuple[list[Backend], list[str]]:
    """A format asked for by name must be installed. By default, a missing one gets a note."""
    names = to.split(",") if isinstance(to, str) else BACKENDS if to is None else to
    backends, notes = [], []
    for backend in dict.fromkeys(backend_named(name) for name in names if name.strip()):
        try:
            backend.versions()
            backends.append(backend)
        except PocketError as error:
            if to is not None:
                raise
            notes.append(f"{backend.format.title} was skipped: {error}")
    if not backends:
        raise PocketError("\n".join(notes) or f"Name a format: {', '.join(BACKENDS)}.")
    return backends, notes
