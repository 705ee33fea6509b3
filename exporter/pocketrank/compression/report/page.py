"""Writes the HTML report of some timings, with what their bundles know about themselves."""

from collections.abc import Iterable
from pathlib import Path

from pocketbench.formats import FORMATS
from pocketbench.manifest import MANIFEST_FILE, read_manifest
from pocketbench.report.charts import Tradeoff
from pocketbench.report.files import write_whole
from pocketbench.report.page import BundleAccount, html_bytes
from pocketbench.results import Results
from pocketbench.stored import read_stored
from pocketrank.bundle.ownership import REPORT_FILE, report_in
from pocketrank.compression.report.schema import REPORT_VERSION, Report


def _account(bundle: Path) -> BundleAccount:
    manifest, stored = read_manifest(bundle), bundle / REPORT_FILE
    if not report_in(bundle):
        return BundleAccount(bundle, manifest)
    report = read_stored(stored, Report, REPORT_VERSION, "a compression report", "Compress again.")
    rows = [row for row in report.rows if row.format == report.target]
    has_labels = any(row.accuracy for row in rows)
    tradeoffs = [
        Tradeoff(
            row.title, row.variant == "dense", row.median_us, score.value, score.low, score.high
        )
        for row in rows
        if row.median_us and (score := row.accuracy if has_labels else row.agreement)
    ]
    basis = (
        f"{FORMATS[report.target].title} at one thread on {report.timed_on}. "
        f"Scores are on {report.compared_on}, with 95% intervals."
    )
    score_name = "top-1" if has_labels else "agreement with dense"
    return BundleAccount(bundle, manifest, report.verdicts, score_name, basis, tradeoffs)


def write_report(path: Path, results: Results, benched: Iterable[Path]) -> None:
    bundles = [_account(entry) for entry in benched if (entry / MANIFEST_FILE).is_file()]
    write_whole(path, html_bytes(results, bundles))
