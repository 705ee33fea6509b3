"""int8 weights through coremltools. Ranges for activations would take a Mac to measure."""

from typing import Any

from coremltools.optimize import coreml as optimize

from pocketrank.int8.recipe import Recipe


def quantize(model: Any, recipe: Recipe) -> Any:
    config = optimize.OptimizationConfig(
        optimize.OpLinearQuantizerConfig(granularity="per_channel", weight_threshold=512)
    )
    for name, weight in optimize.get_weights_metadata(model, weight_threshold=512).items():
        if recipe.keeps_float(weight.val, tolerance=1e-3):
            config.set_op_name(name, None)
    return optimize.linear_quantize_weights(model, config)
