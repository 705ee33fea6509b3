"""Texts in a plain file, one per line, or in a CSV or TSV table."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pocketbench.errors import PocketError

MAX_BYTES = 256 * 2**20
TEXT_HEADERS = ("text", "sentence", "review", "content", "comment", "tweet", "message", "question")
LABEL_HEADERS = ("label", "labels", "class", "target", "sentiment", "category", "y")
_TITLE_ROWS = 10

Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Texts:
    texts: list[str]
    labels: list[str] | None


def _content(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise PocketError(f"{path} is over 256 MiB. A few thousand lines of it are enough.")
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        content = "\0"
    if "\0" in content:
        raise PocketError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return content.replace("\N{NO-BREAK SPACE}", " ")


def _split(content: str, delimiter: str) -> Rows:
    """Rows with their line numbers. TSV files seldom quote, and their texts may hold quotes."""
    try:
        reader = csv.reader(io.StringIO(content), delimiter=delimiter, strict=True)
        rows = [(reader.line_num, row) for row in reader]
    except csv.Error:
        if delimiter != "\t":
            raise
        rows = list(enumerate((line.split("\t") for line in content.split("\n")), start=1))
    stripped = ((line, [cell.strip() for cell in row]) for line, row in rows)
    return [(line, row) for line, row in stripped if any(row)]


def _usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    return Counter(len(row) for _, row in rows).most_common(1)[0] if rows else (0, 0)


def _table(content: str, path: Path) -> Rows:
    """Split by the delimiter that gives nearly all rows the same number of cells."""
    first, _, rest = content.partition("\n")
    if first.lower().startswith("sep=") and len(first) == 5:  # Excel's own hint.
        return _split(f"\n{rest}", first[-1])
    delimiters = "\t" if path.suffix.lower() == ".txt" else "\t;|,"
    # A header shows the delimiter for certain, whatever the texts hold.
    shown = [
        d for d in delimiters if d in first and _column(first.split(d), TEXT_HEADERS) is not None
    ]
    for delimiter in [*shown, *delimiters]:
        try:
            rows = _split(content, delimiter)
        except csv.Error as error:
            if delimiter != ",":
                continue
            raise PocketError(f"{path} is no valid CSV ({error}). Check its quotes.") from error
        width, count = _usual_width(rows)
        if width > 1 and count >= min(0.9 * len(rows), max(len(rows) - 3, len(rows) / 2)):
            return rows
    if path.suffix.lower() == ".csv":
        return _split(content, ",")
    lines = enumerate(content.split("\n"), start=1)
    return [(number, [line.strip()]) for number, line in lines if line.strip()]


def _column(header: list[str], names: tuple[str, ...]) -> int | None:
    folded = [cell.casefold() for cell in header]
    return next((folded.index(name) for name in names if name in folded), None)


def read_texts(path: Path, labelled: bool) -> Texts:
    """Columns are found by their header. Without one, the text is the column with most letters."""
    rows = _table(_content(path), path)
    text = label = None
    width = _usual_width(rows)[0]
    for place, (_, row) in enumerate(rows[:_TITLE_ROWS]):
        text, label = _column(row, TEXT_HEADERS), _column(row, LABEL_HEADERS)
        # A label's name alone could be a sample, so it counts only on the first row.
        if text is not None or (label is not None and place == 0 and len(row) > 1):
            rows, width = [entry for entry in rows[place + 1 :] if entry[1] != row], len(row)
            break
        label = None
    if rows and width > 1 and rows[-1][1][0].casefold() in ("total", "totals"):
        rows.pop()  # A spreadsheet's last row, and no sample.
    if not rows:
        raise PocketError(f"{path} holds no text.")
    for line, row in rows:
        if any(row[width:]) or (len(row) < width and text is None):
            raise PocketError(
                f"{path}, line {line}: {len(row)} cells where {width} were expected. Quote texts "
                "that hold the delimiter, and name the columns 'text' and 'label'."
            )
    columns = list(zip(*((row + [""] * width)[:width] for _, row in rows), strict=True))
    letters = [sum(map(str.isalpha, "".join(column[:1000]))) for column in columns]
    text = letters.index(max(letters)) if text is None else text
    kept = [number for number, cell in enumerate(columns[text]) if cell]
    if not kept:
        raise PocketError(f"{path} holds no text.")
    texts = [columns[text][number] for number in kept]
    if not labelled:
        return Texts(texts, None)
    others = [number for number in range(width) if number != text and any(columns[number])]
    if label is None and len(others) != 1:
        raise PocketError(f"{path} needs a column of labels. Name the columns 'text' and 'label'.")
    labels = columns[others[0] if label is None else label]
    if missing := [rows[number][0] for number in kept if not labels[number]]:
        raise PocketError(
            f"{path}, line {missing[0]}: the label is missing. Add it or drop the row."
        )
    return Texts(texts, [labels[number] for number in kept])
