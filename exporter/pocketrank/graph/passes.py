"""Lets a pass say what it needs of a graph, so that a wrong order fails at once."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from torch.fx import GraphModule

from pocketrank.graph.ops import op_name

Pass = TypeVar("Pass", bound=Callable[..., Any])


def needs(*conditions: Callable[[GraphModule], bool]) -> Callable[[Pass], Pass]:
    """For a function whose first argument is the graph."""

    def checking(run: Any) -> Any:
        @wraps(run)
        def checked(module: GraphModule, *arguments: Any, **options: Any) -> Any:
            for holds in conditions:
                assert holds(module), f"{run.__name__} needs a graph that {holds.__name__}."
            return run(module, *arguments, **options)

        return checked

    return checking


def has_shapes(module: GraphModule) -> bool:
    """A trace has them. Lowering drops them."""
    return all("val" in node.meta for node in module.graph.find_nodes(op="placeholder"))


def has_no_scan(module: GraphModule) -> bool:
    """A graph with one cannot be traced a second time."""
    return all(op_name(node) != "scan" for node in module.graph.nodes)
