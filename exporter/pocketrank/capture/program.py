"""A traced model with its factorized layers marked."""

from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.fx import Node

from pocketbench.errors import PocketError
from pocketrank.capture.constants import NEED_STORED_WEIGHTS, Constants
from pocketrank.capture.pruning import prune
from pocketrank.capture.regions import Layer, RegionFinder
from pocketrank.graph.ops import op_name
from pocketrank.graph.origins import described
from pocketrank.graph.reference import Inputs, Model, Reference, private_copy
from pocketrank.graph.trace import Trace, trace
from pocketrank.nn.variational import VariationalLayer


@dataclass(frozen=True)
class Program:
    reference: Reference
    trace: Trace
    layers: list[Layer]
    stored_weights: dict[Node, Tensor]
    # What a dynamic batch is planned for.
    batch: int
    # The model learned its own sparsity, and its dead channels and ranks are gone.
    is_pruned: bool
    # For each stretch that looks factorized but runs as written: where it is, and why.
    unrecognised: list[str]

    @property
    def stored_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.trace.module.buffers())

    def weights(self) -> list[Tensor]:
        """The matrices and kernels that the files will hold, each once; biases are left out."""
        taken = {node for layer in self.layers for node in layer.nodes}
        tensors = [t for layer in self.layers for t in layer.tensors[:-2] if t is not None]
        for node in self.trace.module.graph.nodes:
            if op_name(node) in NEED_STORED_WEIGHTS and node not in taken:
                for operand in node.all_input_nodes:
                    if operand in self.stored_weights:
                        tensors.append(self.stored_weights[operand])
                    elif operand.op == "get_attr":
                        tensors.append(getattr(self.trace.module, operand.target))
        return list({tensor.data_ptr(): tensor for tensor in tensors if tensor.dim() > 1}.values())

    @property
    def factorized_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if len(layer.spec.factors) > 1]


def capture(
    model: Model,
    inputs: Inputs,
    *,
    dynamic_batch: bool = False,
    keep_dead: bool = False,
    shares_weights: bool = False,
) -> Program:
    reference = private_copy(model, inputs, shares_weights)
    for part in reference.module.modules():
        if isinstance(part, nn.TransformerEncoder):
            # That shortcut cannot be traced. It differs only in zeroing the padded positions.
            part.use_nested_tensor = False
    try:
        traced = trace(reference, dynamic_batch)
    except PocketError:
        reference(reference.example)  # A wrong input has a plainer message in eager mode.
        raise
    is_variational = any(isinstance(part, VariationalLayer) for part in reference.module.modules())
    is_pruned = is_variational and not keep_dead
    batch = len(reference.example[0]) if any(traced.batched) else 1
    with torch.no_grad():
        if is_pruned:
            prune(traced.module)
        constants = Constants(traced.module)
        finder = RegionFinder(list(traced.module.graph.nodes), constants, batch, is_pruned)
        layers = finder.find()
        stored_weights = constants.stored_weights(skipped=finder.taken)
    calls: Counter[str] = Counter()
    for layer in layers:
        calls[layer.name] += 1
        if calls[layer.name] > 1:
            layer.name += f"#{calls[layer.name]}"
    whys = [f"{described(n)}: {why}" for n, why in finder.reasons.items() if n not in finder.taken]
    return Program(reference, traced, layers, stored_weights, batch, is_pruned, whys)
