"""A traced model with its factorized layers marked."""

from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node

from pocketbench.errors import PocketError
from pocketrank.capture.constants import Constants
from pocketrank.capture.reference import Inputs, Model, Reference, private_copy
from pocketrank.capture.regions import Layer, RegionFinder
from pocketrank.capture.trace import Trace, trace


@dataclass(frozen=True)
class Program:
    reference: Reference
    trace: Trace
    layers: list[Layer]
    stored_weights: dict[Node, Tensor]
    # What a dynamic batch is planned for.
    batch: int

    @property
    def stored_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.trace.module.buffers())

    @property
    def factorized_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if len(layer.spec.factors) > 1]


def capture(model: Model, inputs: Inputs, *, dynamic_batch: bool = False) -> Program:
    reference = private_copy(model, inputs)
    try:
        traced = trace(reference, dynamic_batch)
    except PocketError:
        reference(reference.example)  # A wrong input has a plainer message in eager mode.
        raise
    constants = Constants(traced.module)
    batch = len(reference.example[0]) if any(traced.batched) else 1
    with torch.no_grad():
        finder = RegionFinder(list(traced.module.graph.nodes), constants, batch)
        layers = finder.find()
        stored_weights = constants.stored_weights(skipped=finder.taken)
    calls: Counter[str] = Counter()
    for layer in layers:
        if not all(tensor is None or tensor.isfinite().all() for tensor in layer.tensors):
            raise PocketError(f"Layer {layer.name} has NaN or infinite weights. Load sound ones.")
        calls[layer.name] += 1
        if calls[layer.name] > 1:
            layer.name += f"#{calls[layer.name]}"
    return Program(reference, traced, layers, stored_weights, batch)
