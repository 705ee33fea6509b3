"""Run and time mobile model files in their real runtimes."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pocketbench.bench import run

__all__ = ["run"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that workers and `--help` start quickly.
    if name == "run":
        from pocketbench.bench import run

        return run
    raise AttributeError(name)
