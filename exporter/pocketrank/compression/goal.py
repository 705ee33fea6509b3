"""What the user asks of a compression."""

from dataclasses import dataclass
from math import isfinite

from pocketbench.errors import PocketError


class GoalOutOfReach(PocketError):
    """No choice of ranks meets the goal. `best` is the most that one was measured to give."""

    def __init__(self, message: str, best: float) -> None:
        super().__init__(message)
        self.best = best


@dataclass(frozen=True)
class Goal:
    """Ratios are against the dense model at the same precision. A drop is in points of top-1."""

    speedup: float | None = None
    size_ratio: float | None = None
    max_drop: float | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in vars(self).values()) != 1:
            raise PocketError("Give exactly one goal: --speedup, --size-ratio or --max-drop.")
        for name, ratio in (("speed-up", self.speedup), ("size ratio", self.size_ratio)):
            if ratio is not None and not (isfinite(ratio) and ratio > 1):
                raise PocketError(f"The {name} must be above 1, not {ratio:g}.")
        if self.max_drop is not None and not 0 < self.max_drop < 100:
            raise PocketError(f"The drop must be between 0 and 100 points, not {self.max_drop:g}.")

    @property
    def ratio(self) -> float:
        return self.speedup or self.size_ratio or 1.0

    def __str__(self) -> str:
        if self.max_drop:
            return f"a drop of at most {self.max_drop:g} points"
        return f"{self.speedup:g}x faster" if self.speedup else f"{self.size_ratio:g}x smaller"
