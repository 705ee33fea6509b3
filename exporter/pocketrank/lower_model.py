"""`pocketrank.lower`: a model in, the same function as plain linear and conv layers out."""

from torch import nn

from pocketbench.host import host_runner
from pocketrank.backends import backend_named
from pocketrank.backends.processes import new_log
from pocketrank.bundle.export import require_choice
from pocketrank.capture.program import capture
from pocketrank.exclusive import exclusive
from pocketrank.graph.reference import Inputs, Model
from pocketrank.lowering.interface import Interface
from pocketrank.lowering.model import lower_program
from pocketrank.lowering.module import Lowered
from pocketrank.lowering.recurrence import KINDS, unroll, use_loops
from pocketrank.plan.search import Preference
from pocketrank.tune.choose import choose_plans
from pocketrank.tune.timer import Timer


@exclusive
def lower(
    model: Model,
    inputs: Inputs,
    target: str = "litert",
    prefer: Preference = "balanced",
    *,
    dynamic_batch: bool = False,
    tune: bool = False,
) -> nn.Module:
    """The result is for inference, on inputs shaped like the example."""
    require_choice("prefer", prefer, Preference)
    backend = backend_named(target)
    program = capture(model, inputs, dynamic_batch=dynamic_batch)
    timer = Timer(backend, host_runner(), new_log()) if tune else None
    choices = choose_plans(program, backend.costs, prefer, timer)
    plans = {layer: choice.plan for layer, choice in choices.items()}
    graph = lower_program(program, plans, Interface())
    use_loops(graph, unroll, native=KINDS.values())
    return Lowered(graph, program).eval()
