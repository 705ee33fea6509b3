"""The line that tells the user what was read."""

from collections.abc import Sequence

_MOST_LETTERS, _MOST_NAMES = 60, 12


class Summary(str):
    """Progress that stays on the screen. It shows a sample, so it must never reach a file."""


def excerpt(text: str) -> str:
    """Quoted, on one line, and with nothing that a terminal would obey."""
    return repr(text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]}...")


def listed(names: Sequence[str], most: int = _MOST_NAMES) -> str:
    return ", ".join([*map(excerpt, names[:most]), *["..."] * (len(names) > most)])
