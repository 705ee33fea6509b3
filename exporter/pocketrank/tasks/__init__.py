"""What each output of a model is for. Every file here that defines a `TASK` adds one."""

from typing import Any

from torch.fx import GraphModule

from pocketbench.errors import PocketError
from pocketrank.plugins import defined_in
from pocketrank.tasks.plain import Task


def output_tasks(trace: GraphModule, first: str | None = None) -> list[Task]:
    """`first` names the task of the first output, where the graph would suggest another."""
    known: dict[str, Task] = {task.name: task for task in defined_in(__name__, "TASK")}
    if first not in (None, *known):
        raise PocketError(f"There is no task {first!r}. Choose from {', '.join(known)}.")
    outputs: Any = trace.graph.output_node().args[0]
    found = [next((t for t in known.values() if t.suits(node)), known["plain"]) for node in outputs]
    return [known[first], *found[1:]] if first else found
