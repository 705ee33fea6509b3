"""`pocketrank bench`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from pocketrank.cli import options
from pocketrank.cli.terminal import console, progress


def bench(
    paths: Annotated[list[Path], Argument(help="Bundles, or plain model files.")],
    threads: Annotated[int, Option(help="Threads for each runtime.")] = 1,
    as_json: options.Json = False,
) -> None:
    """Time models against their dense baselines."""
    from pocketbench.bench import benchmark
    from pocketbench.table import print_results

    with progress() as show:
        results = benchmark(paths, threads=threads, progress=show)
    if as_json:
        print(results.model_dump_json(indent=1))
    else:
        print_results(results, console())
    if any(comparison.failure for comparison in results.comparisons):
        raise Exit(1)
