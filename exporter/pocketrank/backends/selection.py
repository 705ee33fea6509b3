"""Settles which formats an export makes, before any slow work."""

from collections.abc import Iterable

from pocketbench.errors import PocketError
from pocketrank.backends import BACKENDS, backend_named
from pocketrank.backends.base import Backend


def _require_usable(backend: Backend, dynamic_batch: bool) -> None:
    backend.versions()
    if dynamic_batch and backend.static_reason:
        raise PocketError(backend.static_reason)


def select_backends(
    to: str | Iterable[str] | None, dynamic_batch: bool
) -> tuple[list[Backend], list[str]]:
    """A format asked for by name must work. By default, one that cannot is skipped with a note."""
    names = to.split(",") if isinstance(to, str) else BACKENDS if to is None else to
    backends, notes = [], []
    for backend in dict.fromkeys(backend_named(name) for name in names if name.strip()):
        try:
            _require_usable(backend, dynamic_batch)
            backends.append(backend)
        except PocketError as error:
            if to is not None:
                raise
            notes.append(f"{backend.format.title} was skipped: {error}")
    if not backends:
        raise PocketError("\n".join(notes) or f"Name a format: {', '.join(BACKENDS)}.")
    return backends, notes
