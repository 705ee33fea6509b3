"""Hands a lowered graph to the vendor's converter."""

import sys
from importlib import import_module
from typing import Any
from unittest.mock import patch

from pocketrank.backends.base import Conversion

# coremltools imports each of these if it can, which takes seconds and serves no PyTorch model.
UNNEEDED = ("sklearn", "tensorflow", "transformers", "xgboost")


def load() -> None:
    hidden = [name for name in UNNEEDED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_module("coremltools")
    finally:
        for name in hidden:
            del sys.modules[name]
    from coremltools.converters.mil.frontend.torch import ops, torch_op_registry

    # A slice that keeps everything is traced as this op, which coremltools lacks.
    torch_op_registry.register_torch_op(ops.noop, torch_alias=["alias"], override=True)


def _rename_unknown_ops(module: Any) -> None:
    """The attention masks of transformers use spellings that coremltools does not know."""
    import torch

    aten = torch.ops.aten
    spellings = {
        aten.__and__.Tensor: aten.bitwise_and.Tensor,
        aten.__or__.Tensor: aten.bitwise_or.Tensor,
    }
    for node in module.graph.nodes:
        node.target = spellings.get(node.target, node.target)
        if node.target is aten.new_ones.default:
            node.target, node.args = aten.new_full.default, (*node.args, 1)
    module.recompile()


def _separate_outputs(module: Any) -> None:
    """Core ML names values, so an output can be neither an input nor another output."""
    import torch

    output, values = module.graph.output_node(), list[Any]()
    for node in output.args[0]:
        if node.op == "placeholder" or node in values:
            with module.graph.inserting_before(output):
                wider = module.graph.call_function(torch.ops.aten.unsqueeze.default, (node, 0))
                node = module.graph.call_function(torch.ops.aten.squeeze.dims, (wider, [0]))
        values.append(node)
    output.args = (tuple(values),)
    module.recompile()


def _source(job: Conversion) -> dict[str, Any]:
    import coremltools as ct
    import torch

    from pocketrank.backends.coreml import loop  # Teaches coremltools `recur`.
    from pocketrank.lowering.recurrence import KINDS, use_loops
    from pocketrank.nn.cells import recur

    _rename_unknown_ops(job.module)
    _separate_outputs(job.module)
    # coremltools writes its LSTM op from TorchScript only, whose trace fixes the state's batch.
    is_fixed = not any(job.batched)
    use_loops(job.module, recur, ["lstm"] if is_fixed else [], loop.MAX_UNROLLED_STEPS)
    exported = job.exported()
    if not (is_fixed and any(node.target in KINDS for node in job.module.graph.nodes)):
        return {"model": exported.run_decompositions({})}
    inputs = [
        ct.TensorType(name, tensor.shape, tensor.numpy().dtype.type)
        for name, tensor in zip(job.input_names, job.example, strict=True)
    ]
    script = torch.jit.trace(exported.module(check_guards=False), tuple(job.example))
    return {"model": script, "inputs": inputs}


def _write(job: Conversion) -> None:
    import coremltools as ct
    import numpy as np

    def port(name: str, tensor: Any) -> Any:
        return ct.TensorType(name=name, dtype=np.float32 if tensor.is_floating_point() else None)

    model = ct.convert(
        **_source(job),
        outputs=list(map(port, job.output_names, job.module(*job.example))),
        minimum_deployment_target=ct.target.iOS17,
        compute_precision=ct.precision.FLOAT32 if job.precision == "fp32" else ct.precision.FLOAT16,
        skip_model_load=True,
    )
    if job.sparse:
        from pocketrank.backends.coreml.sparse import sparsify

        model = sparsify(model)
    if job.int8:
        from pocketrank.backends.coreml.quantize import quantize

        model = quantize(model, job.int8)
    model._mil_program = None  # Or it adds a debugging map for ExecuTorch, which fails on a loop.
    model.save(str(job.path))


def convert(job: Conversion) -> None:
    """coremltools leaves copies of the model in the temporary folder until Python exits."""
    with patch("tempfile.tempdir", str(job.path.parent)):
        _write(job)
