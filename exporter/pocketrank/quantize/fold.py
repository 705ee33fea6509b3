"""Settles each stage's constants, so that the weights studied are those that get quantized."""

from typing import Any

from torch.fx import GraphModule, Node
from torch.nn.utils.fusion import fuse_conv_bn_weights

from pocketrank.quantize.stages import aten, find_stages


def _eval_norm(node: Any) -> tuple[Node, float] | None:
    """For a batch norm in eval mode, the node that holds its result, and its epsilon."""
    if node.target is aten.batch_norm.default and not node.args[5]:
        return node, node.args[7]
    if node.target is aten._native_batch_norm_legit_no_training.default and len(node.users) == 1:
        return next(iter(node.users)), node.args[6]
    return None


def drop_unread(module: GraphModule) -> None:
    module.graph.eliminate_dead_code()
    read = {node.target for node in module.graph.find_nodes(op="get_attr")}
    for name in [name for name, _ in module.named_buffers(recurse=False) if name not in read]:
        delattr(module, name)
    module.recompile()


def fold_norms(module: GraphModule) -> None:
    graph = module.graph
    for stage in find_stages(module).values():
        norm: Any = next(iter(stage.node.users))
        is_alone = stage.is_conv and stage.is_affine and len(stage.node.users) == 1
        if not (is_alone and (found := _eval_norm(norm))):
            continue
        constants, (result, epsilon) = norm.args[1:5], found
        if any(node is not None and node.op != "get_attr" for node in constants):
            continue
        scale, shift, mean, variance = (node and getattr(module, node.target) for node in constants)
        fused = fuse_conv_bn_weights(
            stage.weight, stage.bias, mean, variance, epsilon, scale, shift
        )
        names = [f"{stage.node.name}_folded_{part}" for part in ("weight", "bias")]
        for name, tensor in zip(names, fused, strict=True):
            module.register_buffer(name, tensor.detach())
        with graph.inserting_before(stage.node):
            stage.node.args = (stage.source, *map(graph.get_attr, names), *stage.node.args[3:])
        result.replace_all_uses_with(stage.node)
    drop_unread(module)


def separate_biases(module: GraphModule) -> None:
    """Equal biases are stored once, but in int8 each has its own stage's scale."""
    for stage in find_stages(module).values():
        if stage.bias is not None and not stage.owns_weights:
            name = f"{stage.node.name}_own_bias"
            module.register_buffer(name, stage.bias.clone())
            with module.graph.inserting_before(stage.node):
                stage.node.update_arg(2, module.graph.get_attr(name))
    drop_unread(module)
