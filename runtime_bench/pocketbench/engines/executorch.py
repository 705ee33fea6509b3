"""ExecuTorch's runtime."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import torch

# `executorch.runtime` wraps this module, but imports the whole compiler first, which takes seconds.
from executorch.extension.pybindings import _C as runtime

from pocketbench.engines import InputSpec
from pocketbench.protocol import Array

SCALAR_TYPES = dict(
    enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))
) | {11: "bool"}


@cache
def _size_thread_pool(threads: int) -> None:
    # The pool is global and loaded models point at it, so a worker keeps one size for life.
    runtime._unsafe_reset_threadpool(threads)


class Model:
    def __init__(self, path: Path, threads: int) -> None:
        _size_thread_pool(threads)
        self.program = runtime._load_program(str(path))
        self.method = self.program.load_method("forward")

    def input_specs(self) -> list[InputSpec]:
        meta = self.method.method_meta()
        tensors = [meta.input_tensor_meta(number) for number in range(meta.num_inputs())]
        return [(tensor.sizes(), SCALAR_TYPES[tensor.dtype()]) for tensor in tensors]

    def bind(self, inputs: Sequence[Array]) -> Callable[[], Sequence[object]]:
        return partial(self.method.call, [torch.from_numpy(array) for array in inputs])
