"""int8 through ExecuTorch's XNNPACK quantizer."""

from operator import attrgetter
from typing import Any

import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torchao.quantization.pt2e.constant_fold import constant_fold
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from pocketrank.quantize.recipe import Recipe

aten = torch.ops.aten
_WITH_SCALAR = {aten.add.Tensor: aten.add.Scalar, aten.mul.Tensor: aten.mul.Scalar}


def _fold_constants(module: GraphModule) -> None:
    """The delegate refuses a quantized layer on a constant, and misreads a permuted constant."""
    constant_fold(module)
    for name, buffer in module.named_buffers(recurse=False):
        setattr(module, name, buffer.contiguous())


def _shield_integers(module: GraphModule) -> None:
    """The quantizer turns these operations' scalars into floats, even in an index."""
    for node in module.graph.nodes:
        is_integer = node.target in _WITH_SCALAR and not node.meta["val"].is_floating_point()
        if is_integer and isinstance(node.args[1], int):
            node.target = _WITH_SCALAR[node.target]


def quantize(program: ExportedProgram, recipe: Recipe) -> GraphModule:
    module = program.module(check_guards=False)
    _fold_constants(module)
    _shield_integers(module)
    is_dynamic = recipe.mode == "dynamic"

    def is_wanted(node: Any) -> bool:
        # Its layout pass for dynamic convs breaks graphs with anything but convs before them.
        if is_dynamic and "conv" in str(node.target):
            return False
        weights = [source for source in node.all_input_nodes if source.op == "get_attr"]
        return not any(recipe.keeps_float(attrgetter(w.target)(module).detach()) for w in weights)

    quantizer = xnnpack.XNNPACKQuantizer()
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_dynamic)
    quantizer.set_global(config).set_filter_function(is_wanted)
    observed = prepare_pt2e(module, quantizer)
    # Weights are observed on a run too, so even dynamic int8 needs one.
    samples = [[*map(torch.from_numpy, sample)] for sample in recipe.samples]
    for sample in samples or [program.example_inputs[0]]:
        observed(*sample)
    quantized: GraphModule = convert_pt2e(observed)
    return quantized
