"""Benchmark results for the terminal."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from rich import box
from rich.console import Console
from rich.filesize import decimal as size_text
from rich.table import Table
from rich.text import Text

from pocketbench.formats import FORMATS
from pocketbench.protocol import Conditions
from pocketbench.results import Comparison, Measurement, Results, Sustained
from pocketbench.stats import Speedup


def duration_text(microseconds: float) -> str:
    if microseconds < 999.5:
        return f"{microseconds:.3g} µs"
    return (
        f"{microseconds / 1e3:.3g} ms" if microseconds < 999_500 else f"{microseconds / 1e6:.3g} s"
    )


def celsius_text(celsius: float | None) -> str:
    return "unknown" if celsius is None else f"{celsius:.1f} °C"


def speedup_text(speedup: Speedup) -> str:
    interval = f"{speedup.ratio:.2f}x (95% interval {speedup.low:.2f} to {speedup.high:.2f})"
    if speedup.high < 1:
        return f"slower than dense, {interval}"
    return f"{'faster than' if speedup.low > 1 else 'no different from'} dense, {interval}"


def plain_table(
    title: str, left: list[str], right: list[str], rows: Iterable[Iterable[str]]
) -> Table:
    """Cells are text, and never markup."""
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD)
    table.pad_edge, table.show_edge, table.padding = False, False, (0, 1, 0, 0)
    for name in left:
        table.add_column(name, overflow="fold")
    for name in right:
        table.add_column(name, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _cells(entry: Measurement) -> list[str]:
    times = (entry.load_us, entry.first_run_us, entry.median_us, entry.p90_us, entry.p99_us)
    memory = "-" if entry.peak_memory_bytes is None else size_text(entry.peak_memory_bytes)
    return [*map(duration_text, times), memory, size_text(entry.file_bytes)]


def _heat_text(conditions: Conditions) -> str:
    readings = map(celsius_text, (conditions.start_celsius, conditions.end_celsius))
    return f"temperature {' to '.join(dict.fromkeys(readings))}"


def _sustained_text(run: Sustained) -> str:
    medians = run.window_medians_us
    moments = sorted({round(quarter * (len(medians) - 1) / 4) for quarter in range(5)})
    course = ", ".join(
        f"{duration_text(medians[moment])} at {(moment + 1) * run.window_seconds:.0f} s"
        for moment in moments
    )
    heat = f", {_heat_text(run.conditions)}" if run.conditions else ""
    return f"{course}; latency {run.slowdown:+.0%}{heat}"


def _verdicts(entry: Comparison) -> list[str]:
    lines = [entry.speedup and speedup_text(entry.speedup), entry.skipped, entry.failure]
    if entry.conditions:
        lines.append(f"{entry.conditions.affinity}, {_heat_text(entry.conditions)}")
    for label, measurement in (("sustained", entry.model), ("dense, sustained", entry.dense)):
        if measurement and measurement.sustained:
            lines.append(f"{label}: {_sustained_text(measurement.sustained)}")
    return [line for line in (*lines, *entry.warnings) if line]


def runtime_title(entry: Comparison) -> str:
    return FORMATS[entry.format].title + (f" ({entry.accelerator})" if entry.accelerator else "")


def heading(entries: list[Comparison]) -> str:
    first, count = entries[0], max(entry.threads or 0 for entry in entries)
    serial = f" [{first.serial}]" if first.serial else ""
    threads = f", {count} thread{'s' * (count > 1)}" if count else ""
    return f"{first.title} on {first.device}{serial}{threads}"


def remarks(entries: list[Comparison]) -> list[str]:
    """What holds for several runtimes is said once."""
    titles: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        for line in _verdicts(entry):
            titles[line].append(runtime_title(entry))
    ordered = sorted(titles.items(), key=lambda item: len(item[1]) > 1)
    return [f"{', '.join(names)}: {line}" for line, names in ordered]


def _layer_table(entry: Comparison) -> Table:
    rows = []
    for layer in entry.layers:
        times = [
            duration_text(time) if time else "-" for time in (layer.dense_us, layer.lowered_us)
        ]
        gain = layer.speedup
        verdict = f"{gain.ratio:.2f}x ({gain.low:.2f} to {gain.high:.2f})" if gain else layer.note
        rows.append([layer.name, *times, verdict or ""])
    title = f"Each layer alone in {runtime_title(entry)}, fp32"
    return plain_table(title, ["layer"], ["dense", "lowered", "speed-up (95% interval)"], rows)


def print_results(results: Results, console: Console) -> None:
    for _, group in groupby(results.comparisons, attrgetter("title", "device", "serial")):
        entries = list(group)
        title = heading(entries)
        rows = [
            [label, *_cells(times)]
            for entry in entries
            for label, times in ((runtime_title(entry), entry.model), ("  dense", entry.dense))
            if times
        ]
        columns = ["load", "first run", "median", "p90", "p99", "memory", "file"]
        top = plain_table(title, ["runtime"], columns, rows) if rows else Text(title)
        console.print(top, Text(""), *map(Text, remarks(entries)), Text(""), sep="\n")
        for entry in entries:
            if entry.layers:
                console.print(_layer_table(entry), Text(""), sep="\n")
