"""Hands a lowered graph to the vendor's converter."""

from typing import Any
from unittest.mock import patch

from pocketrank.backends.coreml.loading import coremltools as ct

# isort: split
import numpy as np
import torch

from pocketrank.backends.base import Conversion
from pocketrank.backends.coreml import patches, translations  # noqa: F401
from pocketrank.backends.coreml.half import fits_half
from pocketrank.backends.coreml.loop import MAX_UNROLLED_STEPS
from pocketrank.backends.coreml.spellings import respelled
from pocketrank.lowering.recurrence import use_loops
from pocketrank.nn.cells import recur

patches.apply_patches()


def _separate_outputs(module: Any) -> None:
    """Core ML names values, so an output can be neither an input nor another output."""
    output, values = module.graph.output_node(), list[Any]()
    for node in output.args[0]:
        if node.op == "placeholder" or node in values:
            with module.graph.inserting_before(output):
                wider = module.graph.call_function(torch.ops.aten.unsqueeze.default, (node, 0))
                node = module.graph.call_function(torch.ops.aten.squeeze.dims, (wider, [0]))
        values.append(node)
    output.args = (tuple(values),)
    module.recompile()


def _program(job: Conversion) -> Any:
    _separate_outputs(job.module)
    use_loops(job.module, recur, ["lstm"], MAX_UNROLLED_STEPS)
    return respelled(job.exported())


def _write(job: Conversion) -> None:
    def port(name: str, tensor: Any) -> Any:
        return ct.TensorType(name=name, dtype=np.float32 if tensor.is_floating_point() else None)

    half = ct.transform.FP16ComputePrecision(fits_half(job.probes or [job.example]))
    model = ct.convert(
        _program(job),
        outputs=list(map(port, job.output_names, job.module(*job.example))),
        minimum_deployment_target=ct.target.iOS17,
        compute_precision=ct.precision.FLOAT32 if job.scheme.is_exact else half,
        skip_model_load=True,
    )
    if job.sparse or job.int8:
        from pocketrank.backends.coreml import weights

        model = weights.quantize(model, job.int8) if job.int8 else weights.sparsify(model)
    model._mil_program = None  # Or it adds a debugging map for ExecuTorch, which fails on a loop.
    model.save(str(job.path))


def convert(job: Conversion) -> None:
    """coremltools leaves copies of the model in the temporary folder until Python exits."""
    with patch("tempfile.tempdir", str(job.path.parent)):
        _write(job)
