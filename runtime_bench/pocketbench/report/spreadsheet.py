"""Results as CSV: one row per model file."""

import csv
import io

from pocketbench.results import Results

CONTEXT = ("name", "format", "device", "serial", "threads", "accelerator", "runtime_version")
FIGURES = (
    *("load_us", "first_run_us", "median_us", "p90_us", "p99_us"),
    *("peak_memory_bytes", "file_bytes", "error"),
)
SPEEDUP = ("ratio", "low", "high")


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell


def csv_bytes(results: Results) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*CONTEXT, "role", *FIGURES, *(f"speedup_{n}" for n in SPEEDUP), "remarks"])
    for entry in results.comparisons:
        remarks = " ".join(filter(None, [entry.skipped, entry.failure, *entry.warnings]))
        sides = [("model", entry.model, entry.speedup), ("dense", entry.dense, None)]
        for role, measurement, speedup in sides[: 1 + bool(entry.dense)]:
            cells = [
                entry.title,
                *(getattr(entry, name) for name in CONTEXT[1:]),
                role,
                *(getattr(measurement, name, None) for name in FIGURES),
                *(getattr(speedup, name, None) for name in SPEEDUP),
                remarks,
            ]
            writer.writerow(map(_as_text, cells))
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8.
