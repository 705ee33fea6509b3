"""Benchmark results for the terminal."""

from itertools import groupby

from rich import box
from rich.console import Console
from rich.filesize import decimal as size_text
from rich.table import Table
from rich.text import Text

from pocketbench.formats import FORMATS
from pocketbench.results import Comparison, Measurement, Results
from pocketbench.stats import Speedup


def duration_text(microseconds: float) -> str:
    if microseconds < 999.5:
        return f"{microseconds:.3g} µs"
    return (
        f"{microseconds / 1e3:.3g} ms" if microseconds < 999_500 else f"{microseconds / 1e6:.3g} s"
    )


def speedup_text(speedup: Speedup) -> str:
    interval = f"{speedup.ratio:.2f}x (95% interval {speedup.low:.2f} to {speedup.high:.2f})"
    if speedup.high < 1:
        return f"slower than dense, {interval}"
    return f"{'faster than' if speedup.low > 1 else 'no different from'} dense, {interval}"


def plain_table(title: str, left: list[str], right: list[str]) -> Table:
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD)
    table.pad_edge, table.show_edge, table.padding = False, False, (0, 1, 0, 0)
    for heading in left:
        table.add_column(heading, overflow="fold")
    for heading in right:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def _cells(entry: Measurement) -> list[str]:
    times = (entry.load_us, entry.first_run_us, entry.median_us, entry.p90_us)
    return [
        *map(duration_text, times),
        *map(size_text, (entry.peak_memory_bytes, entry.file_bytes)),
    ]


def _verdicts(entry: Comparison) -> list[str]:
    speed = entry.speedup and speedup_text(entry.speedup)
    return [line for line in (speed, entry.skipped, entry.failure, *entry.warnings) if line]


def print_results(results: Results, console: Console) -> None:
    for (name, device, threads), group in groupby(
        results.comparisons, lambda entry: (entry.name, entry.device, entry.threads)
    ):
        table = plain_table(
            f"{name} on {device}, {threads} thread{'s' * (threads > 1)}",
            ["runtime"],
            ["load", "first run", "median", "p90", "memory", "file"],
        )
        lines = []
        for entry in group:
            title = FORMATS[entry.format].title
            for label, measurement in ((title, entry.model), ("  dense", entry.dense)):
                if measurement:
                    table.add_row(label, *_cells(measurement))
            lines += [f"{title}: {line}" for line in _verdicts(entry)]
        console.print(table, Text(""), *map(Text, lines), Text(""), sep="\n")
