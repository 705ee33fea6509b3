"""Keeps large models from being held more often, or for longer, than they must be."""

import copy
import ctypes
import gc
import platform
from typing import TYPE_CHECKING, Any, TypeVar

from pocketbench.errors import PocketError

if TYPE_CHECKING:
    from torch import Tensor, nn

Module = TypeVar("Module", bound="nn.Module")

# Below this, a model's copies weigh less than the converters' own code.
LARGE_MODEL_BYTES = 20 * 2**20
# ONNX and TFLite files address their contents with 31 bits.
MAX_MODEL_BYTES = 2 * 2**30


def tensors_of(module: "nn.Module") -> list["Tensor"]:
    """Its parameters, buffers and tensor attributes. Those that share their memory come once."""
    import torch

    found: dict[object, Tensor] = {}
    for part in module.modules():
        for value in (*part._parameters.values(), *part._buffers.values(), *vars(part).values()):
            if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
                address = value.layout == torch.strided and value.data_ptr()
                found.setdefault((address, value.numel()) if address else id(value), value)
    return list(found.values())


def bytes_as_fp32(module: "nn.Module") -> int:
    return sum(
        tensor.numel() * (4 if tensor.is_floating_point() else tensor.element_size())
        for tensor in tensors_of(module)
        if not tensor.is_sparse
    )


def require_bytes_within_limit(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise PocketError(
            f"The model's weights take {size / 2**30:.2f} GiB as fp32, and the limit is "
            f"{MAX_MODEL_BYTES / 2**30:g} GiB. Export it in parts, or replace its largest layers "
            "with those of pocketrank.nn."
        )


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
