"""One folder for each format that `pocketbench.formats` lists."""

from collections.abc import Iterable
from importlib import import_module

from pocketbench.errors import PocketError
from pocketbench.formats import FORMATS
from pocketrank.backends.base import Backend

BACKENDS: dict[str, Backend] = {
    name: import_module(f"{__name__}.{name}").BACKEND for name in FORMATS
}


def backend_named(name: str) -> Backend:
    for entry in FORMATS.values():
        if name.strip().lower() in (entry.name, entry.suffix[1:], entry.runtime_package):
            return BACKENDS[entry.name]
    raise PocketError(f"There is no format {name!r}. Choose from {', '.join(BACKENDS)}.")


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
