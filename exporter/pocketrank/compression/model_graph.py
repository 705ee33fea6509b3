"""A model as a graph whose dense layers can be watched and swapped."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree

from pocketbench.errors import PocketError
from pocketrank.compression.sites import (
    Dense,
    factorized_parts,
    fold_batch_norms,
    open_recurrent_layers,
    reason_to_keep,
    sole_use,
)
from pocketrank.data.dataset import Batch
from pocketrank.graph.reference import first_line
from pocketrank.memory import copy_sharing_weights

aten = torch.ops.aten
Layers = Mapping[str, nn.Module]
# Sees a layer's name, input and output; what it returns goes on in place of the output.
Watcher = Callable[[str, Tensor, Tensor], Tensor]

_WEIGHTED = (nn.modules.conv._ConvNd, nn.Linear, nn.Embedding, nn.RNNBase, nn.MultiheadAttention)
_SUMS = (aten.add.Tensor, aten.add_.Tensor)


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


def _trace(model: nn.Module, batch: Batch) -> fx.GraphModule:
    try:
        traced = torch.export.export(model, batch).module(check_guards=False)
    except Exception as error:
        shapes = ", ".join(f"{tuple(tensor.shape)} {tensor.dtype}" for tensor in batch)
        cause = first_line(error)
        raise PocketError(
            f"The model cannot be traced on a calibration batch of {shapes}: {cause} "
            "Check that the data fits the model and that torch.export.export accepts it."
        ) from error
    for node in list(traced.graph.nodes):
        if node.target is aten.dropout.default and not node.args[2]:
            node.replace_all_uses_with(node.args[0])
            traced.graph.erase_node(node)
        elif node.target is aten._assert_tensor_metadata.default:
            traced.graph.erase_node(node)
        elif node.target is aten.view.default:  # Strides differ from the traced ones.
            node.target = aten.reshape.default
    return traced


def _shortcut(node: fx.Node) -> fx.Node | None:
    """The earlier value that this layer's output is added to, if that is all it is used for."""
    user, *others = node.users
    if others or user.target not in _SUMS or user.kwargs:
        return None
    other = user.args[user.args[0] is node]
    is_earlier = isinstance(other, fx.Node) and other.op != "get_attr" and other < node
    if is_earlier and other.meta["val"].shape == node.meta["val"].shape:  # type: ignore[union-attr]
        return other  # type: ignore[return-value]
    return None


class ModelGraph:
    """A private copy of a model, with batch norm folded, traced for batches like `batch`."""

    def __init__(self, model: nn.Module, batch: Batch) -> None:
        self.device, self.batch_size = batch[0].device, len(batch[0])
        # The holder gives every layer a name, even a model that is one layer.
        self.holder = _Holder(copy_sharing_weights(model))
        fixed = factorized_parts(self.holder)
        self.recurrent = open_recurrent_layers(self.holder)
        self.holder.eval().to(self.device).requires_grad_(False)
        traced = _trace(self.holder, batch)
        if fold_batch_norms(self.holder, traced.graph):
            traced = _trace(self.holder.requires_grad_(False), batch)
        self.sites: dict[str, Site] = {}
        self.kept: dict[str, str] = {}
        self.original_targets = [node.target for node in traced.graph.nodes]
        self._lift_layers(traced.graph, fixed)
        traced.graph.eliminate_dead_code()
        self.traced, self.nodes = traced, list(traced.graph.nodes)
        self.dense = {name: site.dense for name, site in self.sites.items()}
        last_users = {used: node for node in self.nodes for used in node.all_input_nodes}
        self.spent = {
            node: [used for used in node.all_input_nodes if last_users[used] is node]
            for node in self.nodes
        }
        self.half = False
        self.half = self._half_is_safe(batch)

    def _lift_layers(self, graph: fx.Graph, fixed: set[nn.Module]) -> None:
        calls = {}
        for name, module in self.holder.model.named_modules(prefix="model"):
            if isinstance(module, _WEIGHTED) and module not in fixed:
                node = sole_use(self.holder, graph, name)
                if name.removesuffix(".hidden_map") in self.recurrent:
                    self.kept[name] = "it runs once per time step"
                elif reason := reason_to_keep(module, node):
                    self.kept[name] = reason
                elif node is not None:
                    calls[node] = name
        for node in sorted(calls):
            dense: Any = self.holder.get_submodule(calls[node])
            source: Any = node.args[isinstance(dense, nn.Embedding)]
            if getattr(dense, "padding_mode", "zeros") != "zeros":
                source = source.args[0]
            node.op, node.target, node.args, node.kwargs = "call_module", calls[node], (source,), {}
            shape = self._sample_shape(source.meta["val"].shape)
            self.sites[calls[node]] = Site(calls[node], dense, node, shape, _shortcut(node))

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
        return Cursor(self, layers, batch, watch).finish()

    def first_output(self, layers: Layers, batches: Sequence[Batch]) -> Tensor:
        """For all these batches, with `layers` in place of their dense ones."""
        return torch.cat([self.outputs({**self.dense, **layers}, batch)[0] for batch in batches])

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


class Cursor:
    """One batch on its way through the graph. It can wait at a layer while that is fitted."""

    def __init__(
        self, graph: ModelGraph, layers: Layers, batch: Batch, watch: Watcher | None = None
    ) -> None:
        self.graph, self.layers, self.watch = graph, layers, watch
        self.values: dict[fx.Node, Any] = {
            node: _own_copy(tensor, graph.device)
            for node, tensor in zip(
                graph.traced.graph.find_nodes(op="placeholder"), batch, strict=True
            )
        }
        self.position = 0

    def run_to(self, stop: fx.Node) -> None:
        """Evaluate every node before `stop`."""
        graph = self.graph
        with torch.autocast(graph.device.type, torch.bfloat16, enabled=graph.half):
            while (node := graph.nodes[self.position]) is not stop:
                if node.op != "placeholder":
                    self.values[node] = self.evaluate(node)
                for used in graph.spent[node]:
                    del self.values[used]
                self.position += 1

    def evaluate(self, node: fx.Node) -> Any:
        if node.op == "get_attr":
            return fx.graph_module._get_attr(self.graph.traced, str(node.target))
        args: Any
        args, kwargs = fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
        if node.op == "call_function":
            return node.target(*args, **kwargs)  # type: ignore[operator]
        output = self.layers[str(node.target)](*args)
        return self.watch(str(node.target), args[0], output) if self.watch else output

    def finish(self) -> list[Tensor]:
        last = self.graph.nodes[-1]
        self.run_to(last)
        return [self.values[node].float() for node in pytree.tree_leaves(last.args)]

    @property
    def nbytes(self) -> int:
        held = (value for node, value in self.values.items() if node.op != "get_attr")
        return sum(value.nbytes for value in held if torch.is_tensor(value))


def _own_copy(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy, since models may write to their input; images in the layout that convs prefer."""
    layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
    return tensor.to(device, memory_format=layout, copy=True)
