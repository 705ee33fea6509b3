"""Stores weights as int8, or sparsely. Ranges for activations would take a Mac to measure."""

from typing import Any

from coremltools.optimize import coreml as optimize

from pocketrank.backends.sparse import MAX_DENSITY, MIN_ELEMENTS
from pocketrank.quantize.recipe import Recipe


def quantize(model: Any, recipe: Recipe) -> Any:
    config = optimize.OptimizationConfig(
        optimize.OpLinearQuantizerConfig(granularity="per_channel", weight_threshold=512)
    )
    # The public `get_weights_metadata` fails on a constant that is concatenated or looped over.
    for constant in model._mil_program.find_ops(op_type="const"):
        value = constant.outputs[0]
        if value.rank > 1 and recipe.keeps_float(value.val, tolerance=1e-3):
            config.set_op_name(constant.name, None)
    return optimize.linear_quantize_weights(model, config)


def sparsify(model: Any) -> Any:
    exact_zeros = optimize.OpThresholdPrunerConfig(
        threshold=1e-30, minimum_sparsity_percentile=1 - MAX_DENSITY, weight_threshold=MIN_ELEMENTS
    )
    return optimize.prune_weights(model, optimize.OptimizationConfig(global_config=exact_zeros))
