"""What a column's name and cells say about it."""

import re
from collections.abc import Sequence

TEXT_NAMES = ("text", "sentence", "review", "content", "comment", "tweet", "message", "question")
LABEL_NAMES = ("label", "labels", "class", "target", "sentiment", "category", "y")
_OTHER_TEXTS = ("title", "answer", "passage", "context", "premise", "hypothesis", "query")
_TEXT_LIKE = re.compile(rf"({'|'.join(TEXT_NAMES + _OTHER_TEXTS)})[ _]?(\d|a|b|pair)?", re.I)
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?", re.I)
_WORD = re.compile(r"[\w/&-]{1,30}", re.ASCII)
_FEW_WORDS = re.compile(r"[\w/&-]{1,30}( [\w/&-]{1,30}){0,2}")

Cells = Sequence[str]


def is_known_name(cell: str) -> bool:
    return cell.casefold() in LABEL_NAMES or names_a_text(cell)


def names_a_text(cell: str) -> bool:
    return bool(_TEXT_LIKE.fullmatch(cell))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def are_numbers(cells: Cells) -> bool:
    return any(cells) and all(is_number(cell) for cell in cells if cell)


def have_letters(cells: Cells) -> bool:
    """Unlike a column of numbers with a stray "n/a"."""
    lettered = sum(any(map(str.isalpha, cell)) and not is_number(cell) for cell in cells)
    return lettered > 0 and lettered >= sum(map(is_number, cells))


def are_words(cells: Cells) -> bool:
    return any(cells) and all(_WORD.fullmatch(cell) for cell in cells if cell)


def are_categories(cells: Cells) -> bool:
    """Short names that repeat."""
    distinct = set(cells) - {""}
    return 0 < 2 * len(distinct) <= len(cells) and all(map(_FEW_WORDS.fullmatch, distinct))


def could_be_labels(cells: Cells) -> bool:
    return are_numbers(cells) or are_words(cells) or are_categories(cells)


def are_sentences(cells: Cells) -> bool:
    long = sum(sum(word.isalpha() for word in cell.split()) >= 3 for cell in cells)
    return 2 * long > len(cells) and not are_categories(cells)
