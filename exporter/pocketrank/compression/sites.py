"""Which layers can be factorized, and the folding of batch norm into them."""

from itertools import accumulate
from typing import Any

import torch
from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pocketrank.models.hooks import has_hooks
from pocketrank.nn import FactorizedLayer, LowRankRecurrent

aten = torch.ops.aten
Dense = nn.Conv2d | nn.Linear | nn.Embedding

# Fitting holds and factors a square matrix over a layer's outputs.
MAX_OUTPUTS = 8192
_CALLS = (aten.conv2d.default, aten.conv2d.padding, aten.linear.default, aten.embedding.default)


def sole_use(model: nn.Module, graph: fx.Graph, name: str) -> fx.Node | None:
    """The one node that reads this module's weight, unless the weight is shared or reused."""
    weight = getattr(model.get_submodule(name), "weight", None)
    aliases = [n for n, p in model.named_parameters(remove_duplicate=False) if p is weight]
    if len(aliases) != 1:
        return None
    users = [
        user
        for node in graph.find_nodes(op="get_attr")
        if node.target == aliases[0]
        for user in node.users
    ]
    return users[0] if len(users) == 1 and users[0].users else None


def _is_called_as(module: nn.Module, node: fx.Node, calls: tuple[Any, ...] = _CALLS) -> bool:
    """A parent may read `weight` itself, and would not find one on a factorized layer."""
    _, innermost = list(node.meta["nn_module_stack"].values())[-1]
    return node.target in calls and innermost.endswith(f".{type(module).__name__}")


def reason_to_keep(module: nn.Module, node: fx.Node | None) -> str | None:
    """Why this layer has to stay dense, or None if it need not."""
    if isinstance(module, nn.RNNBase):
        return "only a stock recurrent layer of depth 1, in one direction, has a factorized form"
    if not isinstance(module, Dense):
        return f"{type(module).__name__} has no factorized form"
    if type(module) not in (nn.Conv2d, nn.Linear, nn.Embedding):
        return f"{type(module).__name__} may compute something else than its base class"
    if has_hooks(module):
        return "it has hooks"
    if isinstance(module, nn.Conv2d) and module.groups > 1:
        return "a grouped or depthwise convolution is already cheap"
    if isinstance(module, nn.Embedding) and module.max_norm is not None:
        return "max_norm rewrites its rows"
    if node is None or not _is_called_as(module, node):
        return "its weight is shared, unused or read outside the layer"
    if module.weight.shape[isinstance(module, nn.Embedding)] > MAX_OUTPUTS:
        return f"it has more than {MAX_OUTPUTS} outputs"
    return None


def factorized_parts(model: nn.Module) -> set[nn.Module]:
    """They stay as they are: a factorized layer is saved, and rebuilt, as a whole."""
    layers = (module for module in model.modules() if isinstance(module, FactorizedLayer))
    return {part for layer in layers for part in layer.modules()}


def open_recurrent_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Make their input matrices linear layers like any other. Returns the layers replaced."""
    found: dict[str, Any] = {
        name: module
        for name, module in model.named_modules()
        if LowRankRecurrent.can_stand_for(module) and not has_hooks(module)
    }
    for name, module in found.items():
        model.set_submodule(name, LowRankRecurrent.equal_to(module))
    return found


def _is_watched(modules: dict[str, nn.Module], conv: str, norm: str) -> bool:
    """Whether a hook on either, or on a block that holds only one, sees the value between them."""
    blocks = [{*accumulate(name.split("."), "{}.{}".format)} for name in (conv, norm)]
    return any(has_hooks(modules[name]) for name in blocks[0] ^ blocks[1] if name in modules)


def _is_only_reader(node: fx.Node, graph: fx.Graph, name: str) -> bool:
    """Whether nothing else reads this layer's bias or statistics."""
    own = (n for n in graph.find_nodes(op="get_attr") if str(n.target).rpartition(".")[0] == name)
    return all(user is node for attribute in own for user in attribute.users)


def fold_batch_norms(model: nn.Module, graph: fx.Graph) -> bool:
    """Merge each plain batch norm into the convolution that alone feeds it. True if any was."""
    modules: dict[str, Any] = dict(model.named_modules())
    norms = {
        sole_use(model, graph, name): name
        for name, module in modules.items()
        if type(module) is nn.BatchNorm2d and module.track_running_stats and not module.training
    }
    folded, fixed = False, factorized_parts(model)
    for name, conv in modules.items():
        if type(conv) is not nn.Conv2d or conv in fixed:
            continue
        node = sole_use(model, graph, name)
        if node is None or len(node.users) != 1 or not _is_called_as(conv, node):
            continue
        (user,) = node.users
        if (
            (norm := norms.get(user))
            and _is_called_as(modules[norm], user, (aten.batch_norm.default,))
            and not _is_watched(modules, name, norm)
            and _is_only_reader(node, graph, name)
            and _is_only_reader(user, graph, norm)
        ):
            model.set_submodule(name, fuse_conv_bn_eval(conv, modules[norm]))
            model.set_submodule(norm, nn.Identity().eval())
            folded = True
    return folded
