"""Where .ci/install-device-tools puts things."""

import os
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
TOOLS = Path(os.environ.get("POCKETRANK_DEVICE_TOOLS", "/opt/pocketrank-device-tools"))


def run(*command, timeout=600, **options):
    """The command's output. A failure shows everything that it printed."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
