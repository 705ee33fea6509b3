"""`pocketrank bench`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from pocketbench.android.options import DEFAULT_TIMEOUT_SECONDS, PhoneOptions
from pocketbench.errors import PocketError
from pocketrank.cli import options
from pocketrank.cli.devices import AdbServer
from pocketrank.cli.terminal import console, progress, say

SLOWER = 3


def bench(
    paths: Annotated[
        list[Path], Argument(help="Bundles, plain model files, or races that a demo app shared.")
    ],
    device: Annotated[
        list[str] | None,
        Option(
            help="A phone's serial, `all`, or `android` for the only one. Repeat for more.",
            show_default="this machine",
        ),
    ] = None,
    threads: Annotated[int, Option(help="Threads for each runtime.")] = 1,
    profile: Annotated[
        bool, Option("--profile", help="Also time each factorized layer against its dense form.")
    ] = False,
    sustained: Annotated[
        float, Option(metavar="SECONDS", help="Also run each model this long, to show throttling.")
    ] = 0,
    accelerator: Annotated[
        Literal["gpu", "xnnpack"] | None,
        Option(help="On a phone: LiteRT on the GPU, or ONNX Runtime on XNNPACK."),
    ] = None,
    adb_server: AdbServer = None,
    runner: Annotated[
        str | None,
        Option(envvar="POCKETRANK_RUNNER", metavar="APK", help="A prebuilt runner for the phone."),
    ] = None,
    keep_files: Annotated[
        bool, Option("--keep-files", help="Leave files on the phone, so the next run pushes less.")
    ] = False,
    timeout: Annotated[
        int, Option(min=1, max=86_400, help="Seconds that a job on a phone may overrun.")
    ] = DEFAULT_TIMEOUT_SECONDS,
    as_json: options.Json = False,
    report: Annotated[Path | None, Option(help="Also write this HTML page.")] = None,
    csv: Annotated[Path | None, Option(help="Also write this CSV file.")] = None,
    compare: Annotated[
        Path | None,
        Option(metavar="OLD.json", help="Exit with 3 if significantly slower than these results."),
    ] = None,
) -> None:
    """Time models against their dense baselines, here or on phones."""
    from pocketbench.bench import Extras, benchmark
    from pocketbench.regression import changes, read_results
    from pocketbench.report.files import require_writable, write_whole
    from pocketbench.report.spreadsheet import csv_bytes
    from pocketbench.table import print_results

    for path, suffixes in ((report, (".html", ".htm")), (csv, (".csv",))):
        if path:
            require_writable(path, suffixes)
    earlier = read_results(compare) if compare else None
    phone = PhoneOptions(adb_server, runner, keep_files, timeout)
    extras = Extras(accelerator, sustained, phone=phone)
    if profile:
        from pocketrank.layer_files import write_layer  # It loads PyTorch.

        extras = replace(extras, write_layer=write_layer)
    with progress() as show:
        results = benchmark(paths, device or None, threads, show, extras)
    if as_json:
        print(results.model_dump_json(indent=1))
    else:
        print_results(results, console())
    if csv:
        write_whole(csv, csv_bytes(results))
    if report:
        from pocketrank.compression.report.page import write_report

        write_report(report, results, paths)
    entries = results.comparisons
    if any(entry.failure for entry in entries) or not any(entry.model for entry in entries):
        raise Exit(1)
    found, unmatched = changes(earlier, results) if earlier else ([], [])
    for change in found:
        say(str(change), "red" if change.is_slowdown else "", to_stderr=as_json)
    problem = (
        f"For {'; '.join(unmatched)}, nothing was compared: {compare} has no single run with the "
        "same name, format, device and threads. Save it again from these folders on this device."
    )
    if any(change.is_slowdown for change in found):
        if unmatched:
            say(problem, "red", to_stderr=True)
        raise Exit(SLOWER)
    if unmatched:
        raise PocketError(problem)
