"""Readies a lowered graph for low precision."""

import copy

from torch.fx import GraphModule

from pocketrank.graph.norms import fold_norms, has_folded_norms
from pocketrank.graph.ops import op_name
from pocketrank.graph.passes import needs
from pocketrank.graph.weighted import drop_unread, set_constant, weighted_ops
from pocketrank.quantize.equalise import equalise
from pocketrank.quantize.ranges import measure_ranges
from pocketrank.quantize.recipe import Mode
from pocketrank.quantize.rounding import fitted_weights
from pocketrank.quantize.samples import affordable
from pocketrank.quantize.schemes import Rounding
from pocketrank.quantize.simulation import Simulation
from pocketrank.quantize.stages import Samples

# The multiply-adds that may go into finding each channel's scale.
_EQUALISING_WORK = 6e10


def suitable_mode(module: GraphModule) -> Mode:
    """Static for convolutional models. Transformers have outliers that no fixed range holds."""
    names = [op_name(node) for node in module.graph.nodes]
    while names and names[-1] not in ("conv2d", "linear"):
        names.pop()  # A softmax at the end is no attention.
    has_attention = {"scaled_dot_product_attention", "softmax", "layer_norm"} & {*names}
    return "static" if "conv2d" in names and not has_attention else "dynamic"


@needs(has_folded_norms)
def separate_biases(module: GraphModule) -> None:
    """Equal biases are stored once, but in int8 each has its own stage's scale."""
    for stage in weighted_ops(module).values():
        if stage.bias is not None and not stage.owns_weights:
            set_constant(stage.node, 2, stage.bias.clone())
    drop_unread(module)


def prepare(lowered: GraphModule, rounding: Rounding, samples: Samples) -> Simulation:
    """The simulation holds a copy of the graph, which computes the same function."""
    module = copy.deepcopy(lowered)  # Its constants can be the user's own tensors.
    fold_norms(module)
    if rounding.mode == "half":
        return Simulation(module, rounding, measure_ranges(module, samples))
    separate_biases(module)
    first = measure_ranges(module, samples[:1])
    studied = affordable(samples, sum(first.work.values()), _EQUALISING_WORK, least=16)
    equalise(module, measure_ranges(module, studied), rounding.mode, rounding.folds_scales)
    if rounding.mode == "dynamic":  # It has no use for ranges, and one input shows the work.
        return Simulation(module, rounding, measure_ranges(module, samples[:1]))
    return Simulation(
        module, rounding, measure_ranges(module, samples), fitted_weights(module, samples)
    )
