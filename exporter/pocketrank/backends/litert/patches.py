"""Every change to the internals of LiteRT's converter and quantizer."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import jax
import torch
from litert_torch.backend import debuginfo
from litert_torch.backend.lowerings._jax_lowerings.lowerings import lower_by_jax
from torch import Tensor
from torch.fx import GraphModule

from pocketrank.graph.replace import replace_ops
from pocketrank.nn.cells import unrolled
from pocketrank.spellings.indexing import ORDERINGS

_JAX_MATH = SimpleNamespace(
    linear=lambda x, weight, bias: x @ weight.T + bias,
    sigmoid=jax.nn.sigmoid,
    tanh=jax.numpy.tanh,
    relu=jax.nn.relu,
    concatenate=jax.numpy.concatenate,
    stack=jax.numpy.stack,
)


@lower_by_jax(torch.ops.pocketrank.recur.default)  # type: ignore[untyped-decorator]
def _steps(kind: str, projected: Any, first: Any, weight: Any, bias: Any) -> Any:
    """The converter cannot write a WHILE op, but unrolls far quicker from JAX than from PyTorch."""
    return unrolled(_JAX_MATH, kind, projected, first, weight, bias)


def short_names() -> AbstractContextManager[object]:
    """Tensors would be named after the tracer's own classes, at over 100 bytes each."""
    return patch.object(debuginfo, "build_mlir_debuginfo", lambda node: node.name)


def _round_as_matrix(stock: Any, data: Any, parameters: Any, *rest: Any, **options: Any) -> Any:
    if data.ndim != 4 or parameters.quantized_dimension != 0:
        return stock(data, parameters, *rest, **options)
    columns = {name: getattr(parameters, name).reshape(-1, 1) for name in ("scale", "zero_point")}
    matrix = data.reshape(len(data), -1)
    return stock(matrix, replace(parameters, **columns), *rest, **options).reshape(data.shape)


def rounding_large_kernels() -> AbstractContextManager[object]:
    """The quantizer fails on a conv kernel of over 32 MiB, but not on a matrix."""
    from ai_edge_quantizer.algorithms.uniform_quantize import uniform_quantize_tensor as module

    rounding = partial(_round_as_matrix, module.uniform_quantize)
    return patch.object(module, "uniform_quantize", rounding)


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    import_module("litert_torch.backend.experimental.torch_tfl")
    values, places = torch.ops.tfl.topk_v2((x if largest else -x).transpose(dim, -1), k)
    return (values if largest else -values).transpose(dim, -1), places.transpose(dim, -1).long()


def use_own_topk(module: GraphModule) -> None:
    """For `topk` and its kin, the converter writes a sort that no runtime has."""
    spellings = {name: partial(spelling, topk=_topk) for name, spelling in ORDERINGS.items()}
    replace_ops(module, {**spellings, "topk": _topk})
