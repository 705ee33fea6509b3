"""From a text file to rows of cells."""

import csv
import io
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from pocketbench.errors import PocketError
from pocketrank.data.columns import (
    Cells,
    are_categories,
    are_numbers,
    could_be_labels,
    is_known_name,
)

MAX_BYTES = 256 * 2**20
TITLE_ROWS = 10
# The layout of a table is judged by this much of it.
_JUDGED_ROWS, _JUDGED_LETTERS = 1000, 2**16


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise PocketError(f"{path} is over 256 MiB. A few thousand lines of it are enough.")
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        content = "\0"
    if "\0" in content:
        raise PocketError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return content.replace("\N{NO-BREAK SPACE}", " ")


def _filled(rows: list[Row]) -> list[Row]:
    stripped = (Row(line, [cell.strip() for cell in cells]) for line, cells in rows)
    return [row for row in stripped if any(row.cells)]


def lines_of(content: str, delimiter: str = "\n") -> list[Row]:
    """A row for each line, whatever quotes it holds. By default the line is one cell."""
    lines = enumerate(content.split("\n"), start=1)
    return _filled([Row(number, line.split(delimiter)) for number, line in lines])


def columns_of(rows: list[Row]) -> list[Cells]:
    """The first cells of each column."""
    return list(zip_longest(*(row.cells for row in rows[:_JUDGED_ROWS]), fillvalue=""))


def usual_width(rows: list[Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0


def _has_labels(rows: list[Row]) -> bool:
    width = usual_width(rows)
    usual = [row for row in rows if len(row.cells) == width]
    is_table = width > 1 and 2 * len(usual) > len(rows)
    return is_table and any(map(could_be_labels, columns_of(usual[1:] or usual)))


def _quotes_are_text(plain: list[Row], quoted: list[Row], delimiter: str) -> bool:
    """Many TSV files quote nothing, and their texts may start or end with a quotation mark."""
    joined = [cell for row in quoted for cell in row.cells if "\n" in cell]
    is_even = len({len(row.cells) for row in plain}) == 1
    if delimiter != "\t":
        full = [cells for cells in columns_of(plain[1:]) if all(cells)]
        return bool(joined) and is_even and any(are_numbers(c) or are_categories(c) for c in full)
    if joined:
        return is_even or any(cell.count("\t") >= cell.count("\n") for cell in joined)
    marked = [cell for row in plain for cell in row.cells if '"' in cell]
    if any(cell[0] != '"' and cell[-1] != '"' for cell in marked):
        return True
    # A program quotes every text, or those that hold a quote, a delimiter or (Excel) a comma.
    needless = [cell for cell in marked if cell.count('"') == 2 and "," not in cell]
    return bool(needless) and len(marked) < len(plain) - 1


def _split(content: str, delimiter: str) -> list[Row]:
    plain = lines_of(content, delimiter)
    reader = csv.reader(
        io.StringIO(content), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    quoted: list[Row] = []
    start = 1
    try:
        for cells in reader:
            quoted.append(Row(start, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        if delimiter == "\t":
            return plain
        raise csv.Error(f"line {start}: {error}") from error
    return plain if _quotes_are_text(plain, quoted, delimiter) else _filled(quoted)


def _delimiter(content: str, suffix: str) -> str | None:
    """The suffix's own, unless a header or a column of labels shows another. None for lines."""
    usual = "," if suffix == ".csv" else "\t"
    start = content[:_JUDGED_LETTERS]
    if usual_width(lines_of(start, "\t")) > 1 and usual == "\t":
        return usual
    readings = {
        delimiter: _filled(
            [Row(0, cells) for cells in csv.reader(io.StringIO(start), delimiter=delimiter)]
        )
        for delimiter in dict.fromkeys(usual + "\t;|,")
    }
    for place in range(TITLE_ROWS):
        for delimiter, rows in readings.items():
            cells = rows[place].cells if place < len(rows) else []
            is_likely = place == 0 and suffix != ".txt" and len(cells) == usual_width(rows) > 1
            if sum(map(is_known_name, cells)) >= (1 if is_likely else 2):
                return delimiter
    if suffix == ".txt":
        return None
    shown = (delimiter for delimiter, rows in readings.items() if _has_labels(rows))
    return next(shown, "\t" if usual_width(readings["\t"]) > 1 else usual)


def read_rows(content: str, path: Path) -> tuple[list[Row], str | None]:
    """The rows that hold anything, and their delimiter if the file is a table."""
    first, _, rest = content.partition("\n")
    delimiter: str | None
    if first.lower().startswith("sep=") and len(first) == 5:  # Excel's own hint.
        content, delimiter = f"\n{rest}", first[-1]
    else:
        delimiter = _delimiter(content, path.suffix.lower())
    try:
        return _split(content, delimiter) if delimiter else lines_of(content), delimiter
    except csv.Error as error:
        raise PocketError(
            f"{path} is no valid CSV ({error}). Check its quotes. If each line is one text, "
            "rename the file to .txt."
        ) from error
