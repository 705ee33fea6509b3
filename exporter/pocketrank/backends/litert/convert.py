"""Hands a lowered graph to the vendor's converter."""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from pocketrank.backends.base import Conversion
from pocketrank.memory import LARGE_MODEL_BYTES, return_memory


def load() -> None:
    import_module("litert_torch")


@cache
def _loop() -> Any:
    """The converter cannot write a WHILE op, but unrolls far quicker from JAX than from PyTorch."""
    import jax
    import torch
    from litert_torch.backend.lowerings._jax_lowerings.lowerings import lower_by_jax

    from pocketrank.nn.cells import recur, unrolled

    math = SimpleNamespace(
        linear=lambda x, weight, bias: x @ weight.T + bias,
        sigmoid=jax.nn.sigmoid,
        tanh=jax.numpy.tanh,
        relu=jax.nn.relu,
        concatenate=jax.numpy.concatenate,
        stack=jax.numpy.stack,
    )

    def steps(kind: str, projected: Any, first: Any, weight: Any, bias: Any) -> Any:
        return unrolled(math, kind, projected, first, weight, bias)

    lower_by_jax(torch.ops.pocketrank.recur.default)(steps)
    return recur


def _write(job: Conversion, example: list[Any], path: Path) -> None:
    import litert_torch
    from litert_torch.backend import debuginfo

    # Tensors would be named after the tracer's own classes, at over 100 bytes each.
    with patch.object(debuginfo, "build_mlir_debuginfo", lambda node: node.name):
        litert_torch.convert(job.module, tuple(example)).export(str(path))


def convert(job: Conversion) -> None:
    from pocketrank.backends.litert.batch import BATCHES, merge_batches
    from pocketrank.backends.litert.ordering import use_own_topk
    from pocketrank.graph.batch import with_batch
    from pocketrank.lowering.recurrence import use_loops

    use_own_topk(job.module)
    use_loops(job.module, _loop())
    if any(job.batched):
        paths = [job.path.with_stem(f"batch{batch}") for batch in BATCHES]
        for batch, path in zip(BATCHES, paths, strict=True):
            _write(job, with_batch(job.example, job.batched, batch), path)
        merge_batches(paths, job.batched.index(True), job.path)
    else:
        _write(job, job.example, job.path)
    if job.path.stat().st_size > LARGE_MODEL_BYTES:
        job.module.to("meta")  # What follows works on the file alone.
        return_memory()
    if job.half:
        from pocketrank.backends.litert.half import store_weights_as_fp16

        store_weights_as_fp16(job.path, job.half)
    if job.sparse:
        from pocketrank.backends.litert.sparse import sparsify

        sparsify(job.path)
    if job.int8:
        from pocketrank.backends.litert.quantize import quantize

        job.path.write_bytes(quantize(job.path.read_bytes(), job.int8))
