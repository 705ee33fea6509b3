"""Merges batch norms into convs, so that the weights studied are those that get quantized."""

from typing import Any

from torch.fx import GraphModule
from torch.nn.utils.fusion import fuse_conv_bn_weights

from pocketrank.int8.stages import aten, find_stages


def fold_norms(module: GraphModule) -> None:
    graph = module.graph
    for stage in find_stages(module).values():
        norm: Any = next(iter(stage.node.users))
        if (
            not stage.is_conv
            or len(stage.node.users) > 1
            or norm.target is not aten.batch_norm.default
        ):
            continue
        constants, (is_training, _, epsilon) = norm.args[1:5], norm.args[5:8]
        if is_training or any(node is not None and node.op != "get_attr" for node in constants):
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
        norm.replace_all_uses_with(stage.node)
        graph.erase_node(norm)
    graph.eliminate_dead_code()
    read = {node.target for node in graph.find_nodes(op="get_attr")}
    for name in [name for name, _ in module.named_buffers(recurse=False) if name not in read]:
        delattr(module, name)
    module.recompile()
