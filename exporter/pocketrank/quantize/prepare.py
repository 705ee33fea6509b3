"""Readies a lowered graph for low precision."""

import copy
from collections.abc import Sequence

from torch.fx import GraphModule

from pocketrank.quantize.equalise import equalise
from pocketrank.quantize.fold import fold_norms, separate_biases
from pocketrank.quantize.ranges import measure_ranges
from pocketrank.quantize.recipe import Mode
from pocketrank.quantize.rounding import fitted_weights
from pocketrank.quantize.samples import affordable
from pocketrank.quantize.schemes import Scheme
from pocketrank.quantize.simulation import Simulation
from pocketrank.quantize.stages import Samples, aten

# The multiply-adds that may go into finding each channel's scale.
_EQUALISING_WORK = 6e10
_ATTENTION = (aten.scaled_dot_product_attention.default, aten.softmax.int, aten.layer_norm.default)


def suitable_mode(targets: Sequence[object]) -> Mode:
    """Static for convolutional models. Transformers have outliers that no fixed range holds."""
    convs = [n for n, t in enumerate(targets) if t in (aten.conv2d.default, aten.conv2d.padding)]
    weighted = convs + [n for n, target in enumerate(targets) if target is aten.linear.default]
    inner = targets[: max(weighted, default=0)]  # A softmax at the end is no attention.
    return "static" if convs and not any(target in _ATTENTION for target in inner) else "dynamic"


def prepare(lowered: GraphModule, scheme: Scheme, samples: Samples) -> Simulation:
    """The simulation holds a copy of the graph, which computes the same function."""
    module = copy.deepcopy(lowered)  # Its constants can be the user's own tensors.
    fold_norms(module)
    if scheme.mode == "half":
        return Simulation(module, scheme, measure_ranges(module, samples))
    separate_biases(module)
    first = measure_ranges(module, samples[:1])
    studied = affordable(samples, sum(first.work.values()), _EQUALISING_WORK, least=16)
    equalise(module, measure_ranges(module, studied), scheme.mode, scheme.folds_scales)
    if scheme.mode == "dynamic":  # It has no use for ranges, and one input shows the work.
        return Simulation(module, scheme, measure_ranges(module, samples[:1]))
    return Simulation(
        module, scheme, measure_ranges(module, samples), fitted_weights(module, samples)
    )
