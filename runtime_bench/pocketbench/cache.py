"""Where pocketrank keeps what it can always make again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from platformdirs import user_cache_path

from pocketbench.errors import PocketError

# The cache may be any folder of the user's, so only names that start like this are ever deleted.
OWN_PREFIX = "pocketrank-cache-"


def _root() -> Path:
    chosen = os.environ.get("POCKETRANK_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("pocketrank")


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PocketError(
            f"Cannot write to the cache {_root()}: {error.strerror or error}. "
            "Make room there, or set POCKETRANK_CACHE to a folder that you can write to."
        ) from None


def cache_folder(name: str) -> Path:
    """Raises if the folder is read-only or full."""
    folder = _root() / name
    with writing_to_cache():
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder) as probe:
            probe.write(bytes(4096))
    return folder
