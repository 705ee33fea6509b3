"""Puts other spellings in the place of operations."""

from collections.abc import Callable, Mapping
from typing import Any

from torch.fx import GraphModule

# Plain PyTorch code that takes the operation's own arguments. It sees real shapes and types when
# the converter traces it, and may return `NotImplemented` to leave a call as it is.
Spelling = Callable[..., Any]
Spellings = Mapping[Any, Spelling]


def _with_fallback(operation: Any, spelling: Spelling) -> Spelling:
    def respelled(*arguments: Any, **options: Any) -> Any:
        result = spelling(*arguments, **options)
        return operation(*arguments, **options) if result is NotImplemented else result

    return respelled


def replace_ops(module: GraphModule, spellings: Spellings) -> None:
    """A key is one overload, such as `aten.add.Tensor`, or all of them, such as `aten.add`."""
    for node in module.graph.nodes:
        packet = getattr(node.target, "overloadpacket", None)
        if spelling := spellings.get(node.target) or spellings.get(packet):
            node.target = _with_fallback(node.target, spelling)
    module.recompile()
