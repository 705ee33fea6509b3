"""What the readers must not guess."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

# A column's name in the header, or its number from 1.
Column = str | int
# A file with one class name per line, or the names themselves, in the order of the model's scores.
Labels = str | os.PathLike[str] | Sequence[str]
TextColumns = Column | Sequence[Column]


@dataclass(frozen=True)
class ReadOptions:
    """`--labels`, `--text-column` and `--label-column`."""

    labels: Labels | None = None
    text_column: TextColumns | None = None
    label_column: Column | None = None

    @property
    def text_columns(self) -> list[Column]:
        if isinstance(self.text_column, str | int):
            return [self.text_column]
        return list(self.text_column or ())


NO_OPTIONS = ReadOptions()
