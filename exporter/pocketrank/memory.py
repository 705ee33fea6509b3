"""Keeps large models from being held more often, or for longer, than they must be."""

import copy
import ctypes
import gc
import platform
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import nn

Module = TypeVar("Module", bound="nn.Module")

# Below this, a model's copies weigh less than the converters' own code.
LARGE_MODEL_BYTES = 20 * 2**20


def return_memory() -> None:
    """glibc keeps the gigabytes that fitting or converting has freed, and others need them next."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def copy_sharing_weights(module: Module, memo: dict[int, Any] | None = None) -> Module:
    """A deep copy, except that its parameters are new views of the same memory."""
    from torch import nn

    views = {
        id(weight): nn.Parameter(weight.detach(), weight.requires_grad)
        for weight in module.parameters()
        if type(weight) is nn.Parameter and not vars(weight)
    }
    return copy.deepcopy(module, views | (memo or {}))
