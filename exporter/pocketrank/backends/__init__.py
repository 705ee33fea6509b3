"""One folder for each format that `pocketbench.formats` lists."""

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
