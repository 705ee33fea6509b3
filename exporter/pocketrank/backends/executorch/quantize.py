"""int8 through ExecuTorch's XNNPACK quantizer."""

from dataclasses import replace
from typing import Any

import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import MinMaxObserver, PerChannelMinMaxObserver
from torchao.quantization.pt2e.constant_fold import constant_fold
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from pocketrank.graph.passes import has_no_scan, needs
from pocketrank.graph.weighted import weighted_ops
from pocketrank.quantize.recipe import Recipe
from pocketrank.quantize.stages import narrow_nodes

aten = torch.ops.aten
# A bias is counted in the product of two steps, and must fit in 32 bits.
_FINEST_STEP = 2**-18
_WITH_SCALAR = {aten.add.Tensor: aten.add.Scalar, aten.mul.Tensor: aten.mul.Scalar}


@needs(has_no_scan)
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


def _config(is_dynamic: bool) -> Any:
    """The stock observers clip rare large values, and have no step finer than 2**-12."""
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_dynamic)

    def observed_by(spec: Any, observer: Any) -> Any:
        return replace(spec, observer_or_fake_quant_ctr=observer.with_args(eps=_FINEST_STEP))

    config = replace(config, weight=observed_by(config.weight, PerChannelMinMaxObserver))
    if is_dynamic:
        return config
    activation = observed_by(config.input_activation, MinMaxObserver)
    return replace(config, input_activation=activation, output_activation=activation)


class _RegionQuantizer(xnnpack.XNNPACKQuantizer):  # type: ignore[misc]
    def __init__(self, narrow: set[Node]) -> None:
        super().__init__()
        self.narrow = narrow
        self.set_filter_function(lambda node: node in narrow or node.op == "get_attr")

    def annotate(self, model: GraphModule) -> GraphModule:
        """The stock one quantizes concatenations whatever its filter says."""
        super().annotate(model)
        for node in model.graph.nodes:
            if node.op == "call_function" and node not in self.narrow:
                node.meta.pop(Q_ANNOTATION_KEY, None)
        return model


def quantize(program: ExportedProgram, recipe: Recipe) -> GraphModule:
    module = program.module(check_guards=False)
    _fold_constants(module)
    _shield_integers(module)
    is_dynamic = recipe.mode == "dynamic"

    stages = {
        node
        for node, stage in weighted_ops(module).items()
        # Its layout pass for dynamic convs breaks graphs with anything but convs before them.
        if not (is_dynamic and "conv" in stage.kind)
        if not any(recipe.keeps_float(weight.detach()) for weight in stage.weights.values())
    }
    narrow = narrow_nodes(module.graph.nodes, stages, lambda _: False)
    quantizer = _RegionQuantizer(narrow).set_global(_config(is_dynamic))
    observed = prepare_pt2e(module, quantizer)
    # Weights are observed on a run too, so even dynamic int8 needs one.
    samples = [[*map(torch.from_numpy, sample)] for sample in recipe.samples]
    for sample in samples or [program.example_inputs[0]]:
        observed(*sample)
    quantized: GraphModule = convert_pt2e(observed)
    return quantized
