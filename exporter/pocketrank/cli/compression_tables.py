"""Prints the account of a compression."""

from collections.abc import Sequence

from rich.filesize import decimal as size_text

from pocketbench.formats import FORMATS
from pocketbench.table import duration_text, plain_table
from pocketrank.cli.terminal import console, say
from pocketrank.compression.report.schema import Estimate, Report, Row


def _interval(estimate: Estimate | None) -> str:
    return f"{estimate.value:.1f} ({estimate.low:.1f} to {estimate.high:.1f})" if estimate else ""


def _cells(row: Row) -> dict[str, str]:
    speedup = row.speedup
    return {
        "model": row.title + " *" * row.in_bundle,
        "latency": duration_text(row.median_us) if row.median_us else "failed",
        "speed-up": f"{speedup.ratio:.2f}x ({speedup.low:.2f} to {speedup.high:.2f})"
        if speedup
        else "",
        "size": size_text(row.bytes) if row.bytes else "",
        "error": "" if row.output_error is None else f"{row.output_error:.1%}",
        "agreement": f"{row.agreement.value:.1f}%" if row.agreement else "",
        "top-1": _interval(row.accuracy),
        "drop": _interval(row.drop),
    }


def _print_rows(title: str, rows: Sequence[Row]) -> None:
    cells = [_cells(row) for row in rows]
    headers = [header for header in cells[0] if any(line[header] for line in cells)]
    lines = ([line[header] for header in headers] for line in cells)
    console().print(plain_table(title, headers[:1], headers[1:], lines))
    for row in rows:
        if row.failure:
            say(f"{row.title}: {row.failure}", style="red")


def print_report(report: Report) -> None:
    layers = [
        [one.name, f"{one.method}, rank {one.rank}", f"{one.weights / one.dense_weights:.0%}"]
        for one in report.layers
        if one.rank
    ]
    console().print(plain_table("", ["layer", "form"], ["weights kept"], layers))
    for reason in dict.fromkeys(layer.reason for layer in report.layers if layer.reason):
        names = ", ".join(layer.name for layer in report.layers if layer.reason == reason)
        say(f"Dense because {reason}: {names}")
    for name in dict.fromkeys(row.format for row in report.rows):
        say("")
        _print_rows(
            f"{FORMATS[name].title}, 1 thread, {report.timed_on}",
            [row for row in report.rows if row.format == name],
        )
    basis = f"Compared with dense fp32 on {report.compared_on}." if report.compared_on else ""
    say(f"* is in the bundle. Intervals are 95%. {basis}\n")
    for note in report.notes:
        say(note)
    for verdict in report.verdicts:
        say(verdict, style="bold")
