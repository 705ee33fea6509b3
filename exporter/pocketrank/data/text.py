"""Texts in a plain file, one per line, or in a CSV or TSV table."""

from dataclasses import dataclass
from pathlib import Path

from pocketbench.errors import PocketError
from pocketrank.data import columns
from pocketrank.data.header import header_place, is_position
from pocketrank.data.options import NO_OPTIONS, Column, ReadOptions
from pocketrank.data.rows import Row, columns_of, lines_of, read_rows, read_text, usual_width
from pocketrank.data.summary import excerpt, listed


@dataclass(frozen=True)
class Texts:
    """`pairs` holds each sample's second text, if it has one."""

    texts: list[str]
    pairs: list[str] | None
    labels: list[str] | None
    description: str


@dataclass(frozen=True)
class _Table:
    """Without a header, the names are empty."""

    path: Path
    names: list[str]
    rows: list[Row]

    def title(self, place: int) -> str:
        return excerpt(self.names[place]) if self.names[place] else str(place + 1)

    def titles(self) -> str:
        return listed(self.names) if any(self.names) else f"1 to {len(self.names)}"

    def named(self, *names: str) -> list[int]:
        return [place for place, name in enumerate(self.names) if name.casefold() in names]

    def find(self, column: Column) -> list[int]:
        if is_position(column) and 0 < int(column) <= len(self.names):
            return [int(column) - 1]
        return self.named(str(column).strip().casefold())

    def require(self, column: Column, option: str) -> int:
        if len(found := self.find(column)) != 1:
            raise PocketError(
                f"{option} {column} names no single column of {self.path}. Its columns are "
                f"{self.titles()}. Give a name, or a number from 1."
            )
        return found[0]


def _table(path: Path, options: ReadOptions) -> tuple[_Table, bool]:
    """And whether the file is a plain list of lines."""
    content = read_text(path)
    rows, delimiter = read_rows(content, path)
    asked = [*options.text_columns, *filter(None, [options.label_column])]
    if delimiter is None and not (rows and rows[0].cells[0] in asked):
        return _Table(path, [""], rows), True
    place = header_place(rows, asked, path)
    if place is None:
        names = [""] * usual_width(rows)
    else:
        header = rows[place].cells
        names = header[: max(number for number, name in enumerate(header) if name) + 1]
        rows = [row for row in rows[place + 1 :] if row.cells != header]
    width = len(names)
    odd = [r for r in rows if any(r.cells[width:]) or (len(r.cells) < width and place is None)]
    is_one_column = width == 1 or (place is None and any(len(row.cells) == 1 for row in rows))
    if odd and is_one_column and len(options.text_columns) == 1:
        lines = dict(lines_of(content))
        rows = [Row(line, lines[line] if len(cells) > 1 else cells) for line, cells in rows]
        return _Table(path, names[:1], rows), False
    if odd:
        whole = f"give --text-column {names[0] or 1}, or " * is_one_column
        raise PocketError(
            f"{path}, line {odd[0].line}: {len(odd[0].cells)} cells where {width} were expected. "
            f"Quote the texts that hold {delimiter!r}"
            + (". " if is_one_column else ", so that --text-column can choose among them. ")
            + f"If each line is one text, {whole}rename the file to .txt."
        )
    rows = [Row(line, (cells + [""] * width)[:width]) for line, cells in rows]
    table = _Table(path, names, rows)
    if delimiter == "," and place is None and not asked:
        _require_no_prose(table, content)
    return table, False


def _require_no_prose(table: _Table, content: str) -> None:
    """In "Yes, a good film" the comma is part of the text, though "Yes" could be a label."""
    is_spaced = len(table.names) > 1 and content.count(",") == content.count(", ")
    if is_spaced and not any(map(columns.are_numbers, columns_of(table.rows))):
        raise _unclear_text(table)


def _unclear_text(table: _Table) -> PocketError:
    return PocketError(
        f"{table.path} has the columns {table.titles()}. Say which one holds the text with "
        "--text-column, and repeat that for a pair of texts."
        + " If each line is one text, rename the file to .txt."
        * (not any(table.names))
    )


def _text_place(table: _Table, label: list[int]) -> int:
    """The one column that can be the text."""
    cells, labels = columns_of(table.rows), label or table.named(*columns.LABEL_NAMES)
    places = [p for p in range(len(cells)) if p not in labels]
    if len(cells) > 1:
        places = [p for p in places if columns.have_letters(cells[p])]
    if not places:
        raise PocketError(
            f"{table.path} seems to hold no text in its columns {table.titles()}. If one does, "
            "name it with --text-column."
        )
    if any(p in places for p in table.named(*columns.TEXT_NAMES)):
        places = [
            p
            for p in places
            if columns.names_a_text(table.names[p]) or columns.are_sentences(cells[p])
        ]
    elif len(places) == 2 and not labels and not any(map(columns.names_a_text, table.names)):
        repeating = [p for p in places if columns.are_categories(cells[p])]
        words = [p for p in places if columns.are_words(cells[p])]
        places = [p for p in places if p not in (repeating if len(repeating) == 1 else words)]
    if len(places) != 1:
        raise _unclear_text(table)
    return places[0]


def _label_place(table: _Table, texts: list[int]) -> int:
    filled = [p for p, cells in enumerate(columns_of(table.rows)) if any(cells)]
    for places in (table.named("label", "labels"), table.named(*columns.LABEL_NAMES), filled):
        if places := [place for place in places if place not in texts]:
            break
    if not places:
        raise PocketError(f"{table.path} needs a column of labels beside the texts.")
    if len(places) > 1:
        raise PocketError(
            f"{table.path} has the columns {table.titles()}. Say which one holds the labels with "
            "--label-column."
        )
    return places[0]


def read_texts(path: Path, labelled: bool, options: ReadOptions = NO_OPTIONS) -> Texts:
    if len(options.text_columns) > 2:
        raise PocketError("Give --text-column once, or twice for a pair of texts.")
    table, is_plain = _table(path, options)
    if not table.rows:
        raise PocketError(f"{path} holds no text.")
    # One command reads calibration and evaluation files, and the first may have fewer columns.
    label = [] if options.label_column is None else table.find(options.label_column)
    asked = [] if is_plain and len(options.text_columns) == 1 else options.text_columns
    texts = [table.require(column, "--text-column") for column in asked]
    texts = texts or [_text_place(table, label)]
    rows = [row for row in table.rows if any(row.cells[place] for place in texts)]
    if len(table.names) > 1 and rows and rows[-1].cells[0].casefold() in ("total", "totals"):
        rows.pop()  # A spreadsheet's last row, and no sample.
    if not rows:
        raise PocketError(f"{path} holds no text.")
    first, *second = ([row.cells[place] for row in rows] for place in texts)
    source = "one per line" if is_plain else f"column {' and '.join(map(table.title, texts))}"
    labels = None
    if labelled:
        place = (
            _label_place(table, texts)
            if options.label_column is None
            else table.require(options.label_column, "--label-column")
        )
        if missing := [row.line for row in rows if not row.cells[place]]:
            raise PocketError(
                f"{path}, line {missing[0]}: the label is missing. Add it or drop the row."
            )
        labels = [row.cells[place] for row in rows]
        source += f", labels in column {table.title(place)}"
    if left_out := len(table.rows) - len(rows):
        source += f", without {left_out:,} rows that hold no text or a total"
    shown = " with ".join(excerpt(rows[0].cells[place]) for place in texts)
    description = f"{len(rows):,} texts ({source}), the first {shown}"
    return Texts(first, second[0] if second else None, labels, description)
