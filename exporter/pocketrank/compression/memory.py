"""Hands freed memory back to the system."""

import ctypes
import gc
import platform

from torch import nn

from pocketrank.backends.processes import stop_processes

_LARGE_MODEL = 5_000_000


def return_memory() -> None:
    """glibc keeps the gigabytes that fitting has freed, and the converters need them next."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def make_room_for(model: nn.Module) -> None:
    """Idle converters hold gigabytes after a large model. A small one is not worth a restart."""
    if sum(parameter.numel() for parameter in model.parameters()) > _LARGE_MODEL:
        stop_processes()
        return_memory()
