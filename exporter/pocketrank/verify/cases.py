"""The inputs that every written file is checked on, with the original model's answers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from pocketbench.accuracy import NOT_JUDGED, relative_error
from pocketbench.errors import PocketError
from pocketbench.protocol import Array
from pocketrank.capture.program import Program
from pocketrank.graph.batch import with_batch
from pocketrank.graph.ops import is_random
from pocketrank.graph.origins import described
from pocketrank.lowering.interface import Interface
from pocketrank.lowering.model import lower_program
from pocketrank.plan.cost import XNNPACK
from pocketrank.plan.search import Request, ranked_plans
from pocketrank.verify.domains import input_domains
from pocketrank.verify.inputs import InputMaker
from pocketrank.verify.jitter import jittered
from pocketrank.verify.scales import discrete_scales, is_discrete, real_scales, typical

MADE_UP, EXAMPLE, FRESH, REAL = "a made-up input", "the example", "fresh inputs", "real samples"
REAL_CASES = 8
DYNAMIC_BATCHES = (1, 3)
# Not a usual seed, or the made-up input could be the very noise that a user drew as data.
_SEED = 48_271
# Rounding tips a near tie one way or the other, so it takes more runs to find them all.
_JITTERED_RUNS, _MOST_RUNS = 2, 10


@dataclass(frozen=True)
class Case:
    """`scales` go with `outputs`, element by element; `pocketbench.accuracy` explains them."""

    kind: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    scales: list[Tensor]

    @property
    def is_edge(self) -> bool:
        return self.kind not in (EXAMPLE, FRESH, REAL)

    def error(self, actual: Sequence[Array]) -> float:
        expected, scales = ([t.numpy() for t in each] for each in (self.outputs, self.scales))
        return relative_error(actual, expected, scales)


def _jumps(runs: Sequence[Sequence[Tensor]], outputs: Sequence[Tensor]) -> bool:
    return any(
        bool(((moved.double() - output.double()).abs() > 0.01 * typical(output.double())).any())
        for run in runs
        for moved, output in zip(run, outputs, strict=True)
    )


def _has_tiny_part(scales: Tensor) -> bool:
    """Among many unstable values, a few runs may leave one or two nearly unmoved by chance."""
    counts = scales[scales > 0].unique(return_counts=True)[1]
    return bool(len(counts) > 1 and counts.min() <= 3)


def _scaled(case: Case, module: GraphModule, discrete: Sequence[bool], first: Case | None) -> Case:
    runs = [jittered(module, case.inputs, seed) for seed in range(_JITTERED_RUNS)]
    if any([x.shape for x in run] != [x.shape for x in case.outputs] for run in runs):
        raise PocketError(
            "The model's outputs change their shapes from one call to the next. Pass any state in "
            "as an input and out as an output, and give each output a fixed size."
        )
    # On an ordinary input, a graph that differs from the model must not pass for an unstable one.
    with torch.no_grad():
        still = case.outputs if case.is_edge else module(*case.inputs)

    def scales_of(place: int) -> Tensor:
        output, moved = case.outputs[place], [run[place] for run in runs]
        if discrete[place]:
            return discrete_scales(still[place], moved)
        usual = typical((first or case).outputs[place].double())
        moved = [output + (run - still[place]) for run in moved]
        return real_scales(output, moved, usual, case.is_edge)

    scales = [*map(scales_of, range(len(case.outputs)))]
    if _jumps(runs, case.outputs) or any(map(_has_tiny_part, scales)):
        runs += [jittered(module, case.inputs, seed) for seed in range(len(runs), _MOST_RUNS)]
        scales = [*map(scales_of, range(len(case.outputs)))]
    return replace(case, scales=scales)


def graph_case(module: GraphModule, kind: str, inputs: Sequence[Tensor]) -> Case:
    """A case for a graph with real outputs, which is its own reference."""
    with torch.no_grad():
        outputs = list(module(*inputs))
    return _scaled(Case(kind, list(inputs), outputs, []), module, [False] * len(outputs), None)


class _Answers:
    """Makes cases with one model's answers."""

    def __init__(self, program: Program, example: Sequence[Tensor]) -> None:
        plans = {
            layer: ranked_plans(Request(layer.spec, XNNPACK, layer.spec.inputs), "size")[0]
            for layer in program.layers
        }
        # The trace itself may rebuild a dense weight that does not fit in memory.
        self.graph, self.reference = lower_program(program, plans, Interface()), program.reference
        results: Any = program.trace.module.graph.output_node().args[0]
        self.discrete = [*map(is_discrete, results)]
        self.first = _scaled(self._unscaled(EXAMPLE, example), self.graph, self.discrete, None)

    def _unscaled(self, kind: str, inputs: Sequence[Tensor]) -> Case:
        return Case(kind, list(inputs), self.reference(inputs), [])

    def case(self, kind: str, inputs: Sequence[Tensor]) -> Case:
        return _scaled(self._unscaled(kind, inputs), self.graph, self.discrete, self.first)

    def accepted(self, candidates: Iterable[tuple[str, Sequence[Tensor]]]) -> Iterator[Case]:
        """Leaves out the inputs that the model itself refuses."""
        for kind, inputs in candidates:
            with suppress(PocketError):
                yield self.case(kind, inputs)


def _judged_share(case: Case) -> float:
    return float(torch.cat([(s != NOT_JUDGED).reshape(-1) for s in case.scales]).float().mean())


def _shippable(answers: _Answers, candidates: Iterable[list[Tensor]]) -> Case:
    """The first candidate that the model answers as fully as it does the example, or the best."""
    found = []
    for case in answers.accepted((MADE_UP, inputs) for inputs in candidates):
        found.append(case)
        if _judged_share(case) >= 0.9 * _judged_share(answers.first):
            break
    if not found:
        raise PocketError(
            "The model fails on made-up inputs, on ones and on zeros, and a bundle needs one of "
            "these as its reference. Make it accept such inputs, for example by clamping them."
        )
    return max(found, key=_judged_share)


def _refuse_chance(module: GraphModule) -> None:
    for node in module.graph.nodes:
        if is_random(node):
            raise PocketError(
                f"The model draws random numbers, with {described(node)}, so no file can be "
                "checked against it. Pass the noise in as an input."
            )


def make_cases(
    program: Program, samples: Sequence[Sequence[Tensor]] = (), *, thorough: bool = True
) -> list[Case]:
    """The first is made up, since it ships with the bundle. The second is the example.

    A file that is only to be timed needs no `thorough` check, and gets the example alone.
    """
    _refuse_chance(program.trace.module)
    example, batched = program.reference.example, program.trace.batched
    answers = _Answers(program, example)
    if not thorough:
        return [answers.first]
    if any(output.numel() and output.isnan().all() for output in answers.first.outputs):
        raise PocketError("The model returns only NaN on the example. Check its weights and input.")
    samples = samples[: 8 * REAL_CASES]
    maker = InputMaker(input_domains(program, samples), torch.Generator().manual_seed(_SEED))
    made_up = maker.made_up(samples or [example])
    fallbacks = ([fill(x) for x in example] for fill in (torch.ones_like, torch.zeros_like))
    cases = [_shippable(answers, [made_up, *fallbacks]), answers.first]
    cases += [answers.case(REAL, sample) for sample in samples[:REAL_CASES]]
    ordinary = samples[0] if samples else example
    fresh = [maker.fresh(with_batch(ordinary, batched, batch)) for batch in DYNAMIC_BATCHES]
    is_flat = any(x.numel() > 1 and x.min() == x.max() for x in ordinary if x.is_floating_point())
    edges = maker.edges(maker.fresh(ordinary) if is_flat else ordinary)
    return [*cases, *answers.accepted([*((FRESH, inputs) for inputs in fresh), *edges])]


def answered_by(program: Program, cases: Sequence[Case]) -> list[Case]:
    """The same inputs, with another model's answers."""
    answers = _Answers(program, cases[1].inputs)
    others = answers.accepted((case.kind, case.inputs) for case in cases[2:])
    return [answers.case(MADE_UP, cases[0].inputs), answers.first, *others]
