"""Puts other spellings in the place of operations."""

from collections.abc import Callable, Mapping
from typing import Any

from torch.fx import GraphModule

from pocketrank.graph.ops import op_name

# Plain PyTorch code that takes the operation's own arguments. It sees real shapes and types when
# the converter traces it, and may return `NotImplemented` to leave a call as it is.
Spelling = Callable[..., Any]


def with_fallback(operation: Any, spelling: Spelling) -> Spelling:
    def respelled(*arguments: Any, **options: Any) -> Any:
        result = spelling(*arguments, **options)
        return operation(*arguments, **options) if result is NotImplemented else result

    return respelled


def replace_ops(module: GraphModule, by_name: Mapping[str, Spelling]) -> None:
    for node in module.graph.nodes:
        if spelling := by_name.get(op_name(node)):
            node.target = with_fallback(node.target, spelling)
    module.recompile()
