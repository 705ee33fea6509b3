"""Readies a lowered graph for a quantizer, and writes the recipe."""

import copy
from collections.abc import Sequence

from torch import Tensor
from torch.fx import GraphModule

from pocketrank.quantize.fold import fold_norms, separate_biases
from pocketrank.quantize.rebalance import rebalance
from pocketrank.quantize.recipe import Fingerprint, Mode, Recipe
from pocketrank.quantize.sensitive import sensitive_stages
from pocketrank.quantize.stages import aten, find_stages

_STUDIED_SAMPLES = 12
_DYNAMIC_CONVS = {
    "executorch": "Its convs stay float.",
    "onnx": "Its convs store int8 weights and compute in float.",
}
_ATTENTION = (aten.scaled_dot_product_attention.default, aten.softmax.int, aten.layer_norm.default)


def suitable_mode(targets: Sequence[object]) -> Mode:
    """Static for convolutional models. Transformers have outliers that no fixed range holds."""
    inner = targets[:-2]  # A softmax at the very end is no attention.
    convs = sum(target in (aten.conv2d.default, aten.conv2d.padding) for target in targets)
    return "static" if convs and not any(target in _ATTENTION for target in inner) else "dynamic"


def prepare(
    lowered: GraphModule,
    samples: Sequence[Sequence[Tensor]],
    are_real: bool,
    format_name: str,
    is_fitted: bool = True,
    static_error: float | None = None,
) -> tuple[GraphModule, Recipe, list[str]]:
    """Made-up samples would give wrong ranges, so without real ones the mode is dynamic."""
    module, notes = copy.deepcopy(lowered), []  # Its constants can be the user's own tensors.
    fold_norms(module)
    separate_biases(module)
    mode = suitable_mode([node.target for node in module.graph.nodes])
    if format_name == "coreml":
        mode = "dynamic"
        notes.append("Weights are int8 per channel, and activations fp16.")
    elif static_error:
        mode = "dynamic"
        notes.append(f"Dynamic int8, since static int8 had a relative error of {static_error:.2g}.")
    elif mode == "static" and not are_real:
        mode = "dynamic"
        notes.append("Dynamic int8. With calibration data it would be static, and convs faster.")
    else:
        notes.append(f"{mode.title()} int8, with weights per channel.")
    has_convs = any(stage.is_conv for stage in find_stages(module).values())
    if mode == "dynamic" and has_convs and format_name in _DYNAMIC_CONVS:
        notes.append(_DYNAMIC_CONVS[format_name])
    rebalance(module, samples[:_STUDIED_SAMPLES])
    kept = sensitive_stages(module, samples[:_STUDIED_SAMPLES], mode) if is_fitted else []
    if kept:
        shapes = ", ".join("x".join(map(str, stage.weight.shape)) for stage in kept)
        total = len(find_stages(module))
        notes.append(f"{len(kept)} of {total} stages stay float for accuracy (weights {shapes}).")
    arrays = [[part.numpy() for part in sample] for sample in samples if mode == "static"]
    recipe = Recipe(mode, arrays, [Fingerprint.of(stage.weight) for stage in kept])
    return module, recipe, notes
