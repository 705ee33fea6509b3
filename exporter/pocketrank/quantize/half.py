"""What fp16 cannot hold, and a graph that computes in fp16 where it can."""

from collections.abc import Collection
from functools import partial

import torch
from torch.fx import GraphModule, Node

from pocketrank.graph.ops import op_name
from pocketrank.graph.weighted import WeightedOp, drop_unread
from pocketrank.lowering.builder import Builder
from pocketrank.quantize.recipe import FAINTEST_HALF, LARGEST_HALF, fits_half
from pocketrank.quantize.sensitive import nearest_stages
from pocketrank.quantize.simulation import Simulation
from pocketrank.quantize.stages import aten, operands

# Unseen inputs need room above the values that were seen.
_LARGEST = LARGEST_HALF / 4
# These keep only the last digits of their argument, so that rounding it is ruinous.
_EXACTING = {"sin", "cos", "tan", "remainder", "fmod", "frac", "floor", "ceil", "round", "trunc"}


def _needs_every_digit(node: Node) -> bool:
    dtypes = [part for part in (*node.args, *node.kwargs.values()) if isinstance(part, torch.dtype)]
    makes_ids = op_name(node) in ("to", "_to_copy") and torch.bool not in dtypes
    return op_name(node) in _EXACTING or (
        makes_ids and any(not d.is_floating_point for d in dtypes)
    )


def _exacting_stages(simulation: Simulation) -> list[WeightedOp]:
    """Those whose results become ids or phases before another stage has read them."""
    stages, exacting = simulation.all_stages, set[Node]()
    for node in reversed(simulation.module.graph.nodes):
        is_passed_on = node in exacting and node not in stages
        if is_passed_on or _needs_every_digit(node):
            exacting.update(n for n in node.all_input_nodes if n in simulation.ranges.whole)
    return [stage for stage in simulation.stages if stage.node in exacting]


def unsafe_stages(simulation: Simulation) -> list[WeightedOp]:
    """The stages that stay in fp32, whatever the checks would say of them."""
    ranges, kept = simulation.ranges, _exacting_stages(simulation)
    kept += [s for s in simulation.stages if not all(map(fits_half, s.weights.values()))]

    def is_out_of_range(node: Node) -> bool:
        if node not in ranges.whole:
            return False
        return bool(
            ranges.whole[node].peak > _LARGEST or 0 < ranges.first_peak[node] < FAINTEST_HALF
        )

    for node in simulation.module.graph.nodes:
        touched = [node, *operands(node)]
        if any(map(is_out_of_range, touched)) and node in (region := simulation.region(kept)):
            own = simulation.all_stages.get(node)
            kept += [own] if own else nearest_stages(simulation, node, region)
    return kept


def compute_in_fp16(simulation: Simulation, kept: Collection[WeightedOp]) -> GraphModule:
    """A copy of the graph, with casts around each run of operations that may be narrow."""
    region, source = simulation.region(kept), simulation.module
    builder, copies, casts = Builder(), dict[Node, Node](), dict[Node, Node]()

    def seen_by(reader: Node, node: Node) -> Node:
        if node not in simulation.ranges.whole or (reader in region) == (node in region):
            return copies[node]
        if node not in casts and node.op == "get_attr":
            half = getattr(source, str(node.target)).half()
            casts[node] = builder.attribute(f"{node.target}_fp16", half)
        elif node not in casts:
            dtype = torch.float32 if node in region else torch.float16
            casts[node] = builder.call(aten.to.dtype, copies[node], dtype)
        return casts[node]

    for node in source.graph.nodes:
        if node.op == "get_attr":
            copies[node] = builder.attribute(node.target, getattr(source, node.target))
        else:
            copies[node] = builder.graph.node_copy(node, partial(seen_by, node))
    module = GraphModule(builder.root, builder.graph).eval()
    drop_unread(module)
    return module
