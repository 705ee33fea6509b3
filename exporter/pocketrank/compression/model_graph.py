"""A model as a graph whose dense layers can be watched and swapped."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree

from pocketrank.compression.sites import (
    Dense,
    factorized_parts,
    fold_batch_norms,
    layer_calls,
    open_recurrent_layers,
    reason_to_keep,
)
from pocketrank.data.dataset import Batch
from pocketrank.graph.ops import op_name
from pocketrank.graph.reference import Reference
from pocketrank.graph.run import Cursor
from pocketrank.graph.trace import trace
from pocketrank.graph.weighted import drop_unread
from pocketrank.memory import copy_sharing_weights
from pocketrank.quantize.prepare import suitable_mode
from pocketrank.tasks import output_tasks

Layers = Mapping[str, nn.Module]
# Sees a layer's name, input and output; what it returns goes on in place of the output.
Watcher = Callable[[str, Tensor, Tensor], Tensor]

_LAYERS = (nn.modules.conv._ConvNd, nn.Linear, nn.Embedding, nn.RNNBase, nn.MultiheadAttention)


@dataclass(frozen=True)
class Site:
    """A dense layer and its place in the graph. `input_shape` is for one sample."""

    name: str
    dense: Dense
    node: fx.Node
    input_shape: tuple[int, ...]
    shortcut: fx.Node | None


def public(name: str) -> str:
    """A layer's name in the user's model."""
    return name.removeprefix("model").removeprefix(".") or "the model"


def with_layers(model: nn.Module, layers: Layers) -> nn.Module:
    """A copy of `model` in which the named submodules are replaced by copies of `layers`."""
    swapped = {id(model.get_submodule(name)): copy.deepcopy(new) for name, new in layers.items()}
    return copy.deepcopy(model, swapped)


def _shortcut(node: fx.Node) -> fx.Node | None:
    """The earlier value that this layer's output is added to, if that is all it is used for."""
    user, *others = node.users
    if others or op_name(user) != "add" or user.kwargs:
        return None
    other = user.args[user.args[0] is node]
    is_earlier = isinstance(other, fx.Node) and other.op != "get_attr" and other < node
    if is_earlier and other.meta["val"].shape == node.meta["val"].shape:  # type: ignore[union-attr]
        return other  # type: ignore[return-value]
    return None


def _swappable(inputs: Tensor, name: str) -> None:
    """Marks a site in the graph. A `LayerCursor` calls the layer that it holds under that name."""


class ModelGraph:
    """A private copy of a model, with batch norm folded, traced for batches like `batch`."""

    def __init__(self, model: nn.Module, batch: Batch, task: str | None = None) -> None:
        self.device, self.batch_size = batch[0].device, len(batch[0])
        # The holder gives every layer a name, even a model that is one layer.
        self.holder = _Holder(copy_sharing_weights(model))
        fixed = factorized_parts(self.holder)
        self.recurrent = open_recurrent_layers(self.holder)
        self.holder.eval().to(self.device).requires_grad_(False)
        traced = trace(Reference(self.holder, *pytree.tree_flatten((batch, {}))), False)
        self.traced, self.tasks = traced.module, output_tasks(traced.module, task)
        self.int8_mode = suitable_mode(self.traced)
        layers = {name: m for name, m in self.holder.named_modules() if m not in fixed}
        calls = layer_calls(self.holder, traced)
        fold_batch_norms(
            self.holder, traced, {n: name for name, n in calls.items() if name in layers}
        )
        self.kept: dict[str, str] = {}
        for name, module in layers.items():
            if name.removesuffix(".hidden_map") in self.recurrent.keys() - {name}:
                self.kept[name] = "it runs once per time step"
            elif isinstance(module, _LAYERS) and (reason := reason_to_keep(module, name in calls)):
                self.kept[name] = reason
        self.sites = {
            name: self._lifted(name, layers[name], node)
            for name, node in calls.items()
            if isinstance(layers.get(name), Dense) and name not in self.kept
        }
        drop_unread(self.traced)
        self.dense = {name: site.dense for name, site in self.sites.items()}
        self.half = False
        self.half = self._half_is_safe(batch)

    def _lifted(self, name: str, dense: Any, node: fx.Node) -> Site:
        source: Any = node.args[isinstance(dense, nn.Embedding)]
        if getattr(dense, "padding_mode", "zeros") != "zeros":
            source = source.args[0]
        node.target, node.args, node.kwargs = _swappable, (source, name), {}
        return Site(
            name, dense, node, self._sample_shape(source.meta["val"].shape), _shortcut(node)
        )

    def _sample_shape(self, shape: torch.Size) -> tuple[int, ...]:
        for axis, size in enumerate(shape[:-1]):
            if size % self.batch_size == 0:
                return (*shape[:axis], size // self.batch_size, *shape[axis + 1 :])
        return tuple(shape)

    def _half_is_safe(self, batch: Batch) -> bool:
        """Whether bfloat16 is both fast here and close enough for this model."""
        if self.device.type == "cuda":
            fast = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            fast = torch.cpu._is_avx512_bf16_supported()
        # Small models gain nothing from it.
        if not fast or sum(p.numel() for p in self.holder.parameters()) < 2**20:
            return False
        exact = self.outputs(self.dense, batch)
        self.half = True
        pairs = zip(self.outputs(self.dense, batch), exact, strict=True)
        return all((rounded - true).norm() < 0.05 * true.norm() for rounded, true in pairs)

    def outputs(self, layers: Layers, batch: Batch, watch: Watcher | None = None) -> list[Tensor]:
        return LayerCursor(self, layers, batch, watch).finish()

    def first_output(self, layers: Layers, batches: Sequence[Batch]) -> Tensor:
        """For all these batches, with `layers` in place of their dense ones."""
        return torch.cat([self.outputs({**self.dense, **layers}, batch)[0] for batch in batches])

    def loss(self, outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        triples = zip(self.tasks, outputs, targets, strict=True)
        return torch.stack([task.loss(output, target) for task, output, target in triples]).sum()

    def assembled(self, layers: Layers) -> nn.Module:
        """An ordinary module on the CPU: the model with these layers in place of the dense ones."""
        unchanged = {n: old for n, old in self.recurrent.items() if f"{n}.input_map" not in layers}
        model = with_layers(self.holder, {**layers, **unchanged}).get_submodule("model").cpu()
        for parameter in model.parameters():
            parameter.data = parameter.data.contiguous()
            parameter.requires_grad_(parameter.is_floating_point())
        return model.eval()


class _Holder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        leaves = pytree.tree_leaves(self.model(*inputs))
        return [leaf for leaf in leaves if torch.is_tensor(leaf) and leaf.is_floating_point()]


class LayerCursor(Cursor):
    """One batch on its way through the graph, with `layers` at the sites."""

    def __init__(
        self, graph: ModelGraph, layers: Layers, batch: Batch, watch: Watcher | None = None
    ) -> None:
        # Images go in the layout that convs prefer.
        layouts = (torch.channels_last if x.ndim == 4 else torch.preserve_format for x in batch)
        inputs = (x.to(graph.device, memory_format=f) for x, f in zip(batch, layouts, strict=True))
        super().__init__(graph.traced, inputs)
        self.graph, self.layers, self.watch_layer = graph, layers, watch

    def evaluate(self, node: Any) -> Any:
        if node.target is not _swappable:
            return super().evaluate(node)
        inputs, name = self.values[node.args[0]], node.args[1]
        output = self.layers[name](inputs)
        return self.watch_layer(name, inputs, output) if self.watch_layer else output

    def run_to(self, stop: fx.Node | None) -> None:
        with torch.autocast(self.graph.device.type, torch.bfloat16, enabled=self.graph.half):
            super().run_to(stop)

    def finish(self) -> list[Tensor]:
        return [output.float() for output in super().finish()]

    @property
    def nbytes(self) -> int:
        held = (value for node, value in self.values.items() if node.op != "get_attr")
        return sum(value.nbytes for value in held if torch.is_tensor(value))
