"""The `pocketrank` command. Commands import their heavy parts only when they run."""

import logging
import signal
import sys
import warnings
from typing import Annotated

import typer

from pocketbench.errors import PocketError
from pocketrank.cli import app, bench, compress, demo, devices, export, inspect
from pocketrank.cli.terminal import say
from pocketrank.version import __version__

cli = typer.Typer(
    help="Export tensor-factorized PyTorch models to fast, verified mobile models.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    inspect.inspect,
    export.export,
    compress.compress,
    bench.bench,
    devices.devices,
    app.app,
):
    cli.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@cli.callback()
def _options(
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show tracebacks and libraries' warnings.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    if not verbose:
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)


def main() -> None:
    # `--verbose` is the root's option, but people add it at the end of a command that failed.
    verbose = "--verbose" in sys.argv
    arguments = ["--verbose"] * verbose + [word for word in sys.argv[1:] if word != "--verbose"]
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    signal.signal(
        signal.SIGTERM, lambda number, _: sys.exit(128 + number)
    )  # Clean up, as for Ctrl-C.
    try:
        cli(arguments, prog_name="pocketrank")
    except Exception as error:
        if verbose:
            raise
        expected = isinstance(error, PocketError | OSError)
        hint = f"{type(error).__name__}: {error}\nRun again with --verbose to see where."
        say(f"Error: {error if expected else hint}", style="red", to_stderr=True)
        sys.exit(1)
    finally:
        if processes := sys.modules.get("pocketrank.backends.processes"):
            processes.stop_processes()
