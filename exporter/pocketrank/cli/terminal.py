"""Results go to standard output; progress and errors go to standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from pocketrank.data.summary import Summary

PIPED_WIDTH = 120


def console(to_stderr: bool = False) -> Console:
    stream = sys.stderr if to_stderr else sys.stdout
    return Console(file=stream, width=None if stream.isatty() else PIPED_WIDTH)


def say(text: str, style: str = "", to_stderr: bool = False) -> None:
    """Prints text as it is: names and messages are never read as markup."""
    console(to_stderr).print(Text(text, style), soft_wrap=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows the current step: on a spinner, or as lines in a log."""
    if not sys.stderr.isatty():
        yield lambda step: say(step, to_stderr=True)
        return
    with console(to_stderr=True).status("") as status:

        def show(step: str) -> None:
            if isinstance(step, Summary):
                status.console.print(Text(step), soft_wrap=True)
            else:
                status.update(Text(step))

        yield show
