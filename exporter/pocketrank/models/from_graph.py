"""Turns a `torch.export` graph, such as a `.pt2` file's, back into a model made of layers."""

import copy
from typing import Any

import torch
from torch import fx, nn
from torch.fx.operator_schemas import normalize_function

aten = torch.ops.aten
_TENSORS = ("weight", "bias", "running_mean", "running_var")


def _layer_for(node: fx.Node, given: dict[str, Any]) -> nn.Module | None:
    """A weightless layer that does what the node does. `given` holds its tensors and options."""
    shape = given["weight"].shape
    if node.target is aten.linear.default:
        return nn.Linear(shape[1], shape[0], given["bias"] is not None, device="meta")
    if node.target is aten.embedding.default:
        return nn.Embedding(shape[0], shape[1], device="meta")
    if node.target is aten.batch_norm.default:
        is_plain = not given["training"] and given["input"].meta["val"].ndim == 4
        return nn.BatchNorm2d(shape[0], given["eps"], device="meta") if is_plain else None
    geometry = {name: given[name] for name in ("stride", "padding", "dilation", "groups")}
    inputs, has_bias = shape[1] * given["groups"], given["bias"] is not None
    return nn.Conv2d(inputs, shape[0], shape[2:], bias=has_bias, device="meta", **geometry)


def _lift(module: fx.GraphModule, node: fx.Node) -> None:
    _, given = normalize_function(node.target, node.args, node.kwargs, None, None, True)  # type: ignore[arg-type, misc]
    sources = {name: given[name] for name in _TENSORS if given.get(name) is not None}
    owner = str(sources["weight"].target).rpartition(".")[0] if "weight" in sources else ""
    if not owner or any(s.target != f"{owner}.{n}" or len(s.users) > 1 for n, s in sources.items()):
        return
    holder = module.get_submodule(owner)
    tensors = {name: getattr(holder, name) for name in sources}
    layer = _layer_for(node, given | tensors)
    if layer is None or set(layer.state_dict()) != set(holder.state_dict()):
        return
    layer.load_state_dict(holder.state_dict(), assign=True)
    module.set_submodule(owner, layer.eval())
    source = given["indices" if isinstance(layer, nn.Embedding) else "input"]
    node.op, node.target, node.args, node.kwargs = "call_module", owner, (source,), {}


def as_layers(model: nn.Module) -> nn.Module:
    """Other models pass through. A batch fixed in a reshape is freed; the caller must check it."""
    if not isinstance(model, fx.GraphModule) or not hasattr(model, "_in_spec"):
        return model
    module = copy.deepcopy(model)
    graph = module.graph
    batch = graph.find_nodes(op="placeholder")[0].meta["val"].shape[0]
    layers = (aten.conv2d.default, aten.conv2d.padding, aten.linear.default, aten.embedding.default)
    for node in list(graph.nodes):
        if node.target in ("_guards_fn", aten._assert_tensor_metadata.default):
            graph.erase_node(node)
        elif node.target in (*layers, aten.batch_norm.default):
            _lift(module, node)
        elif node.target in (aten.view.default, aten.reshape.default) and isinstance(batch, int):
            shape = node.meta["val"].shape
            if shape and shape[0] == batch:
                node.target, node.args = aten.reshape.default, (node.args[0], [-1, *shape[1:]])
    graph.eliminate_dead_code()
    return fx.GraphModule(module, graph)
