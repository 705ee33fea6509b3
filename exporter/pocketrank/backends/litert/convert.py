"""Hands a lowered graph to the vendor's converter."""

from pathlib import Path
from typing import Any

import litert_torch

from pocketrank.backends.base import Conversion
from pocketrank.backends.litert.batch import BATCHES, merge_batches
from pocketrank.backends.litert.gpu_repairs import repair_for_gpu
from pocketrank.backends.litert.patches import short_names, use_own_topk
from pocketrank.graph.batch import with_batch
from pocketrank.lowering.recurrence import use_loops
from pocketrank.memory import LARGE_MODEL_BYTES, return_memory
from pocketrank.nn.cells import recur


def _write(job: Conversion, example: list[Any], path: Path) -> None:
    with short_names():
        litert_torch.convert(job.module, tuple(example)).export(str(path))


def convert(job: Conversion) -> None:
    use_own_topk(job.module)
    use_loops(job.module, recur)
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
    repair_for_gpu(job.path)
