"""Where .ci/install-gpu-and-swift puts things."""

import os
from pathlib import Path

FOLDER = Path(os.environ.get("POCKETRANK_GPU_AND_SWIFT", "/opt/pocketrank-gpu-and-swift"))


def unpacked(name):
    assert (FOLDER / "stamp").exists(), f"{name} is missing. As root: .ci/install-gpu-and-swift"
    return FOLDER / name
