"""Export tensor-factorized PyTorch models to fast, verified mobile models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pocketbench.errors import PocketError
from pocketrank.version import __version__

if TYPE_CHECKING:
    from pocketrank import decompose as decompose
    from pocketrank import nn as nn
    from pocketrank.bundle.export import Bundle as Bundle
    from pocketrank.bundle.export import PartialExport as PartialExport
    from pocketrank.bundle.export import export as export
    from pocketrank.compression.api import compress as compress
    from pocketrank.compression.goal import GoalOutOfReach as GoalOutOfReach
    from pocketrank.lower_model import lower as lower
    from pocketrank.models.saving import load as load
    from pocketrank.models.saving import save as save

# Loaded on first use, so that `--help` need not wait for torch.
_HOMES = {
    "Bundle": "bundle.export",
    "PartialExport": "bundle.export",
    "export": "bundle.export",
    "lower": "lower_model",
    "compress": "compression.api",
    "GoalOutOfReach": "compression.goal",
    "load": "models.saving",
    "save": "models.saving",
}

__all__ = ["PocketError", "__version__", "decompose", "nn", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("decompose", "nn"):
        return import_module(f"pocketrank.{name}")
    if name in _HOMES:
        return getattr(import_module(f"pocketrank.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'pocketrank' has no attribute {name!r}")
