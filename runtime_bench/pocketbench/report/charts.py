"""The page's charts, as images that it can hold inline."""

import io
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pocketbench.results import Comparison
from pocketbench.table import duration_text, runtime_title

OURS, DENSE = "#0b6bcb", "#7a828c"


@dataclass(frozen=True)
class Tradeoff:
    """One exported file's latency, and its score in percent with a 95% interval."""

    label: str
    is_dense: bool
    microseconds: float
    score: float
    low: float
    high: float


def _axes(height: float) -> Axes:
    axes = Figure(figsize=(5.2, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: duration_text(value)))
    axes.grid(axis="x", alpha=0.25)
    return axes


def _data_url(axes: Axes) -> str:
    axes.set_xlim(left=0)
    image = io.BytesIO()
    axes.figure.figure.savefig(image, format="svg", metadata={"Creator": None, "Date": None})
    return "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()


def latency_chart(entries: Sequence[Comparison]) -> str:
    """A dot for each round's median, and a line from the overall median to p99."""
    axes = _axes(0.9 + 0.6 * len(entries))
    for row, entry in enumerate(entries):
        sides = (("model", entry.model, OURS, -0.15), ("dense", entry.dense, DENSE, 0.15))
        for label, times, colour, shift in sides:
            if times:
                dots = times.round_medians_us
                heights = [row + shift] * len(dots)
                axes.scatter(dots, heights, 22, colour, alpha=0.45, label=None if row else label)
                axes.hlines(row + shift, times.median_us, times.p99_us, colour, linewidth=1)
    axes.set_yticks(range(len(entries)), list(map(runtime_title, entries)), parse_math=False)
    axes.set_ylim(len(entries) - 0.5, -0.5)
    axes.figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return _data_url(axes)


def tradeoff_chart(points: Sequence[Tradeoff], score_name: str) -> str:
    axes = _axes(3.2)
    for point, marker in zip(points, "osD^v<>", strict=False):
        spread = [[point.score - point.low], [point.high - point.score]]
        colour = DENSE if point.is_dense else OURS
        axes.errorbar(
            point.microseconds, point.score, spread, fmt=marker, color=colour, label=point.label
        )
    axes.set_ylabel(f"{score_name}, %")
    axes.figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return _data_url(axes)
