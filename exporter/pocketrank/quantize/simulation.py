"""Runs a lowered graph in PyTorch with the rounding that a format would apply."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node

from pocketrank.graph.ops import LOOKUPS, MATMULS, op_name
from pocketrank.graph.run import Cursor
from pocketrank.graph.weighted import WeightedOp, weighted_ops
from pocketrank.quantize.ranges import Ranges
from pocketrank.quantize.recipe import Fingerprint, Recipe
from pocketrank.quantize.rounding import steps_of
from pocketrank.quantize.schemes import Rounding
from pocketrank.quantize.stages import Samples, is_real, narrow_nodes, only_moves, operands

_NAMED_STAGES = 8

# Given the node whose value is rounded, that value, and its rounded form: the one to go on with.
Choose = Callable[[Node, Tensor, Tensor], Tensor]


def _to_int8(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    step = ((high.clamp_min(0) - low.clamp_max(0)) / 255).clamp_min(1e-30)
    return (values / step).round_().mul_(step)


@dataclass(frozen=True)
class Simulation:
    module: GraphModule
    rounding: Rounding
    ranges: Ranges
    # By buffer name: weights that are rounded better than to the nearest step.
    fitted_weights: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def all_stages(self) -> dict[Node, WeightedOp]:
        return weighted_ops(self.module)

    @cached_property
    def stages(self) -> list[WeightedOp]:
        """Those that the format can narrow."""
        return [s for s in self.all_stages.values() if s.kind not in self.rounding.untouched]

    def narrowed(self, kept: Collection[WeightedOp]) -> list[WeightedOp]:
        """A weight that several stages share stays float for all of them."""
        names = {name for stage in kept for name in stage.weights}
        return [stage for stage in self.stages if names.isdisjoint(stage.weights)]

    def region(self, kept: Collection[WeightedOp]) -> set[Node]:
        """The nodes that read and write narrow values."""

        def is_barred(node: Node) -> bool:
            # An epsilon vanishes in fp16, and a mask's constant overflows.
            is_arithmetic = op_name(node) in ("add", "sub", "mul")
            has_constant = any(n.op == "get_attr" for n in node.all_input_nodes) or (
                is_arithmetic and not all(isinstance(part, Node) for part in node.args)
            )
            is_filled = op_name(node) == "pad" and any(node.args[3:])
            return self.rounding.mode == "half" and (has_constant or is_filled)

        stages = {stage.node for stage in self.narrowed(kept) if self.rounding.has_regions}
        return narrow_nodes(self.module.graph.nodes, stages, is_barred)

    def work_share(self, stages: Collection[WeightedOp]) -> float:
        work = self.ranges.work
        return sum(work[stage.node] for stage in stages) / (sum(work.values()) or 1)

    def weight_share(self, stages: Collection[WeightedOp]) -> float:
        def size(among: Collection[WeightedOp]) -> int:
            return sum({k: w.numel() for s in among for k, w in s.weights.items()}.values())

        return size(stages) / (size(self.all_stages.values()) or 1)

    def kept_note(self, kept: Collection[WeightedOp]) -> list[str]:
        narrowed = self.narrowed(kept)
        wide = [stage for stage in self.stages if stage not in narrowed]
        shapes = ["x".join(map(str, stage.weight.shape)) for stage in wide]
        listed = ", ".join(shapes[:_NAMED_STAGES] + ["and others"] * (len(wide) > _NAMED_STAGES))
        total = len(self.all_stages)
        note = f"{len(wide)} of {total} stages stay float for accuracy (weights {listed})."
        return [note] if wide else []

    def for_quantizer(
        self, kept: Collection[WeightedOp], samples: Samples = ()
    ) -> tuple[GraphModule, Recipe]:
        """`samples` are those that the ranges were measured on."""
        names = {name for stage in self.narrowed(kept) for name in stage.weights}
        module = copy.deepcopy(self.module) if self.fitted_weights else self.module
        for name in names & self.fitted_weights.keys():
            setattr(module, name, self.fitted_weights[name].contiguous())
        every = {name for stage in self.all_stages.values() for name in stage.weights}
        floats, narrows = (
            [Fingerprint.of(module.get_buffer(name)) for name in among]
            for among in (every - names, names)
        )
        # The quantizer finds the same ranges from the few samples that set them.
        telling = set(self.ranges.extremes.values()) if self.rounding.mode == "static" else set()
        arrays = [[part.numpy() for part in samples[number]] for number in sorted(telling)]
        return module, Recipe(self.rounding.mode, arrays, floats, narrows)

    @cached_property
    def _rounded_weights(self) -> dict[str, Tensor]:
        def rounded(stage: WeightedOp, weight: Tensor) -> Tensor:
            if self.rounding.mode == "half":
                return weight.half().float()
            axes = (-2,) if stage.kind in MATMULS else tuple(range(1, weight.ndim))
            if stage.kind in LOOKUPS and not self.rounding.scales_rows:
                axes = tuple(range(weight.ndim))
            steps = steps_of(weight, axes)
            return (weight / steps).round_().mul_(steps)

        nearest = {name: rounded(s, w) for s in self.stages for name, w in s.weights.items()}
        return nearest | self.fitted_weights

    def _rounded(self, node: Node, value: Tensor) -> Tensor:
        if self.rounding.mode == "half":
            return value.half().float()
        span = self.ranges.whole[node]
        return _to_int8(value, span.low, span.high)

    def _scaled_as_it_runs(self, stage: WeightedOp, value: Tensor) -> Tensor:
        if self.rounding.scales_rows and not stage.is_conv:
            return _to_int8(value, *value.aminmax(dim=-1, keepdim=True))
        return _to_int8(value, *value.aminmax())

    def run(
        self,
        kept: Collection[WeightedOp],
        inputs: Sequence[Tensor],
        choose: Choose = lambda node, exact, rounded: rounded,
        watch: Callable[[Node, Any], object] = lambda node, value: None,
    ) -> list[Tensor]:
        stages, region = {s.node: s for s in self.narrowed(kept)}, self.region(kept)

        def read(reader: Node, source: Node, value: Any) -> Any:
            stage = stages.get(reader)
            if stage and source.op == "get_attr" and source.target in stage.weights:
                return choose(reader, value, self._rounded_weights[str(source.target)])
            if not (is_real(value) and source in operands(reader)):
                return value
            if reader in region and source not in region:
                return choose(reader, value, self._rounded(source, value.detach()))
            if stage and stage.kind in self.rounding.scaling:
                return choose(reader, value, self._scaled_as_it_runs(stage, value.detach()))
            return value

        def write(node: Node, value: Any) -> Any:
            is_fused = all(op_name(user) in ("relu", "relu6", "hardtanh") for user in node.users)
            if node in region and is_real(value) and not is_fused and not only_moves(node):
                value = choose(node, value, self._rounded(node, value.detach()))
            watch(node, value)
            return value

        return Cursor(self.module, inputs, write, read).finish()
