"""Keeps ever more stages in float until a written file holds, with few conversions."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TypeVar

from pocketrank.graph.weighted import WeightedOp
from pocketrank.quantize.sensitive import Study, ranked_stages
from pocketrank.quantize.simulation import Simulation

Result = TypeVar("Result")

_ATTEMPTS = 4
# The share of the limits to aim at.
_AIM = 0.9


def repaired(
    simulation: Simulation,
    studies: Iterable[Study],
    predict: Callable[[list[WeightedOp]], float],
    attempt: Callable[[list[WeightedOp]], tuple[float, Result]],
    always_kept: Sequence[WeightedOp] = (),
    least_work: float = 0.0,
) -> Result | None:
    """The first attempt that holds, while `least_work` of the multiply-adds are still narrow.

    Given the stages to keep in float, `predict` simulates and `attempt` writes and runs a file.
    Both say how many times its limits the result is.
    """
    free = simulation.narrowed(always_kept)
    ranking = cache(
        lambda: [s for s in ranked_stages(simulation, studies, always_kept) if s in free]
    )

    def kept(count: int) -> list[WeightedOp]:
        return [*always_kept, *(ranking()[:count] if count else ())]

    predicted = cache(lambda count: predict(kept(count)))
    aim, count = _AIM, 0
    for number in range(_ATTEMPTS):
        if count or predicted(0) > aim:
            counts = range(len(free))
            count = bisect_left(counts, True, max(1, count), key=lambda n: predicted(n) <= aim)
        narrowed = simulation.narrowed(kept(count))
        if count and (not narrowed or simulation.work_share(narrowed) < least_work):
            return None
        excess, result = attempt(kept(count))
        if excess <= 1:
            return result
        # The file shows how much too hopeful the simulation is. A first miss may be partly luck.
        aim, count = _AIM * predicted(count) / excess ** (1 if number else 0.5), count + 1
    return None
