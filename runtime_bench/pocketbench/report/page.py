"""One self-contained HTML page: the verdict first, then the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from pocketbench import table
from pocketbench.formats import FORMATS
from pocketbench.manifest import Manifest
from pocketbench.report.charts import Tradeoff, latency_chart, tradeoff_chart
from pocketbench.results import Results


@dataclass(frozen=True)
class BundleAccount:
    """A bundle that was timed, and what `compress` found out about it, if it made it."""

    path: Path
    manifest: Manifest
    verdicts: Sequence[str] = ()
    score_name: str = ""
    score_basis: str = ""
    tradeoffs: Sequence[Tradeoff] = field(default_factory=tuple)


def html_bytes(results: Results, bundles: Sequence[BundleAccount]) -> bytes:
    environment = Environment(
        loader=PackageLoader("pocketbench.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": table.duration_text,
        "size": decimal,
        "count": "{:,}".format,
        "runtime": table.runtime_title,
        "format_title": lambda name: FORMATS[name].title,
        "heading": table.heading,
        "remarks": table.remarks,
        "latency_chart": latency_chart,
        "tradeoff_chart": tradeoff_chart,
    }
    runs = groupby(results.comparisons, attrgetter("title", "device", "serial"))
    page = environment.get_template("page.html.jinja")
    return page.render(runs=[list(run) for _, run in runs], bundles=bundles).encode()
