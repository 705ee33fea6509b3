"""Which row of a table, if any, names its columns."""

from collections.abc import Sequence
from pathlib import Path

from pocketbench.errors import PocketError
from pocketrank.data import columns
from pocketrank.data.options import Column
from pocketrank.data.rows import TITLE_ROWS, Row, columns_of
from pocketrank.data.summary import listed

_MOST_WORDS = 4


def is_position(column: Column) -> bool:
    return str(column).isdecimal()


def _is_header(cells: list[str], rest: list[Row]) -> bool | None:
    """None where the row could be a header or a sample."""
    names = [cell.casefold() for cell in cells if cell]
    if len(names) > 1 and names == list(map(str, range(len(names)))):  # What pandas writes.
        return True
    if any(map(columns.names_a_text, names)) and not set(names).isdisjoint(columns.LABEL_NAMES):
        return True
    if any(map(columns.is_number, names)):
        return False
    below = columns_of([row for row in rest[:1000] if row.cells != cells])
    pairs = [(name, column) for name, column in zip(cells, below, strict=False) if name]
    if any(columns.are_numbers(column) for _, column in pairs):
        return any(map(columns.is_known_name, names)) or all(
            len(name.split()) <= _MOST_WORDS for name in names
        )
    if all(map(columns.is_known_name, names)):
        return True
    if any(name in column or len(name.split()) > _MOST_WORDS for name, column in pairs):
        return False
    for name, column in pairs:
        if name.casefold() in columns.LABEL_NAMES and columns.could_be_labels(column):
            return True
        if columns.names_a_text(name) and not columns.could_be_labels(column):
            return True
    has_categories = any(columns.are_categories(column) for _, column in pairs)
    is_bare = columns.are_words(cells) and not any(map(columns.is_known_name, names))
    return None if len(names) > 1 and is_bare and has_categories else False


def header_place(rows: list[Row], asked: Sequence[Column], path: Path) -> int | None:
    """Only rows with fewer cells, such as a title, may stand above a header."""
    names = {str(column).strip().casefold() for column in asked if not is_position(column)}
    widest = 0
    for place, (line, cells) in enumerate(rows[:TITLE_ROWS]):
        width, below = sum(map(bool, cells)), rows[place + 1 :]
        if width <= widest:
            continue
        if names & {cell.casefold() for cell in cells}:
            return place
        is_title = width == 1 and any(
            sum(map(columns.is_known_name, row.cells)) > 1 for row in below[:TITLE_ROWS]
        )
        verdict = False if is_title else _is_header(cells, below)
        if verdict and (place == 0 or any(map(columns.is_known_name, cells))):
            return place
        if verdict is None and place == 0 and not asked:
            raise PocketError(
                f"{path}, line {line}: {listed(cells)} could be a header or a sample. Give "
                "--text-column a name if it is a header, or a number from 1 if it is not."
            )
        widest = width
    return None
