"""Where pocketrank keeps what it can always make again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("POCKETRANK_CACHE") or user_cache_path("pocketrank")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
