"""Stores mostly-zero weights sparsely."""

from typing import Any

from coremltools.optimize import coreml as optimize

from pocketrank.backends.sparse import MAX_DENSITY, MIN_ELEMENTS


def sparsify(model: Any) -> Any:
    exact_zeros = optimize.OpThresholdPrunerConfig(
        threshold=1e-30, minimum_sparsity_percentile=1 - MAX_DENSITY, weight_threshold=MIN_ELEMENTS
    )
    return optimize.prune_weights(model, optimize.OptimizationConfig(global_config=exact_zeros))
