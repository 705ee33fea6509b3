"""The account of a compression, as `compression.json` stores it."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Literal, Self

from pydantic import BaseModel, Field

from pocketbench.stats import Speedup

if TYPE_CHECKING:
    from torch import Tensor

REPORT_VERSION = 1

Variant = Literal["dense", "factorized"]


class Estimate(BaseModel):
    """In percent or points, with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of_share(cls, hits: "Tensor") -> Self:
        from scipy.stats import binomtest  # Slow to load, and reading a report needs none of it.

        low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
        return cls(value=100 * int(hits.sum()) / len(hits), low=100 * low, high=100 * high)

    @classmethod
    def of_drop(cls, hits: "Tensor", dense_hits: "Tensor") -> Self:
        """Paired, since only samples on which the two differ count (Agresti and Min, 2005)."""
        lost, won = int((dense_hits & ~hits).sum()), int((hits & ~dense_hits).sum())
        count = len(hits) + 2
        margin = (
            NormalDist().inv_cdf(0.975)
            * (lost + won + 1 - (lost - won) ** 2 / count) ** 0.5
            / count
        )
        low, high = ((lost - won) / count + sign * margin for sign in (-1, 1))
        return cls(value=100 * (lost - won) / len(hits), low=100 * low, high=100 * high)


class Row(BaseModel):
    """One exported file in its runtime. The comparisons are with `against`, a dense file."""

    format: str
    variant: Variant
    precision: str
    in_bundle: bool = False
    failure: str | None = None
    against: str | None = None
    bytes: int | None = None
    median_us: float | None = None
    speedup: Speedup | None = None
    # These compare with the dense fp32 model, in every runtime.
    output_error: float | None = None
    agreement: Estimate | None = None
    accuracy: Estimate | None = None
    drop: Estimate | None = None
    estimated_drop: float | None = None

    @property
    def title(self) -> str:
        return f"{self.variant} {self.precision}"


class LayerChoice(BaseModel):
    """`method` is "dense" for a layer left as it was, and `reason` then says why."""

    name: str
    method: str
    rank: int | None = None
    weights: int
    dense_weights: int
    reason: str | None = None


class Report(BaseModel):
    """`achieved` is in the goal's own unit."""

    kind: Literal["pocketrank compression"] = "pocketrank compression"
    format_version: int = REPORT_VERSION
    goal: str
    achieved: float | None
    goal_met: bool
    target: str
    timed_on: str
    calibration_samples: int
    compared_on: str | None
    seconds: float
    rows: list[Row]
    layers: list[LayerChoice]
    verdicts: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    # Tells the saved model that `compress` wrote from one that the user saved over it.
    module_sha256: str | None = None

    def row(self, variant: Variant, precision: str, format_name: str | None = None) -> Row | None:
        return find_row(self.rows, format_name or self.target, variant, precision)


def find_row(rows: Sequence[Row], format_name: str, variant: Variant, precision: str) -> Row | None:
    key = (format_name, variant, precision)
    return next(
        (r for r in rows if (r.format, r.variant, r.precision) == key and not r.failure), None
    )


def _harm(row: Row) -> float:
    return -row.agreement.value if row.agreement else row.output_error or 0.0


def int8_verdict(ours: Row, dense_int8: Row, by_size: bool) -> str | None:
    """Says so if quantizing the dense model gives as much and stays at least as close to it."""
    costs = [(row.bytes if by_size else row.median_us) or 0.0 for row in (ours, dense_int8)]
    if costs[1] > costs[0] or _harm(dense_int8) > _harm(ours):
        return None
    closeness = "" if ours.output_error is None else " and no further from the dense model"
    return (
        f"Dense int8 alone is the better deal: it is {costs[0] / costs[1]:.2f}x as "
        f"{'small' if by_size else 'fast'} as {ours.title}{closeness}. "
        "`pocketrank export --precision int8 --calibration ...` writes it."
    )
