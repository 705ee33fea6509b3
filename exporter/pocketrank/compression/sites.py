"""Which layers can be factorized, and the folding of batch norm into them."""

from itertools import accumulate
from typing import Any

from torch import fx, nn

from pocketrank.graph.norms import fold_norms, foldable_norms
from pocketrank.graph.trace import Trace
from pocketrank.graph.weighted import weighted_ops
from pocketrank.models.hooks import has_hooks
from pocketrank.nn import FactorizedLayer, LowRankRecurrent

Dense = nn.Conv2d | nn.Linear | nn.Embedding

# Fitting holds and factors a square matrix over a layer's outputs.
MAX_OUTPUTS = 8192


def _sole_caller(model: nn.Module, node: fx.Node, traced: Trace) -> str | None:
    """The name of the layer whose own call this is, if nothing else reads that layer's tensors.

    A parent may read `weight` itself, and would not find one on a factorized layer.
    """
    name, kind = list(node.meta.get("nn_module_stack", {"": ("", "")}).values())[-1]
    stored = [source for source in node.all_input_nodes if source.op == "get_attr"]
    owners = {traced.stored_names[str(source.target)].rpartition(".")[0] for source in stored}
    is_alone = all(len(source.users) == 1 for source in stored)
    if owners != {name} or not is_alone:
        return None
    layer = model.get_submodule(name)
    weight = getattr(layer, "weight", None)
    aliases = sum(p is weight for _, p in model.named_parameters(remove_duplicate=False))
    return name if aliases <= 1 and kind.endswith(f".{type(layer).__name__}") else None


def layer_calls(model: nn.Module, traced: Trace) -> dict[str, fx.Node]:
    """For each layer that is called once and alone reads its weight, the node of that call."""
    callers = {node: _sole_caller(model, node, traced) for node in weighted_ops(traced.module)}
    return {name: node for node, name in callers.items() if name}


def reason_to_keep(module: nn.Module, is_called_alone: bool) -> str | None:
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
    if not is_called_alone:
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


def fold_batch_norms(model: nn.Module, traced: Trace, convs: dict[fx.Node, str]) -> None:
    """Folds each plain batch norm into the one of `convs` that feeds it, in graph and model."""
    modules: dict[str, Any] = dict(model.named_modules())
    folded = {}
    for conv, norm in foldable_norms(traced.module).items():
        name, norm_name = convs.get(conv.node, ""), _sole_caller(model, norm, traced) or ""
        is_plain = (type(modules[name]), type(modules[norm_name])) == (nn.Conv2d, nn.BatchNorm2d)
        if is_plain and not _is_watched(modules, name, norm_name):
            folded[conv] = norm
            model.set_submodule(norm_name, nn.Identity().eval())
    fold_norms(traced.module, folded)
    for conv in folded:
        layer, stored = modules[convs[conv.node]], conv.node.all_input_nodes[1:]
        tensors = (traced.module.get_buffer(str(node.target)) for node in stored)
        layer.weight, layer.bias = (nn.Parameter(tensor, False) for tensor in tensors)
