"""One engine per runtime, each imported only when a job needs it."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Protocol

from pocketbench.protocol import Array

InputSpec = tuple[Sequence[int], str]


class Engine(Protocol):
    def input_specs(self) -> list[InputSpec]:
        """Shape and NumPy dtype of each input. A dynamic axis counts as 1."""

    def bind(self, inputs: Sequence[Array]) -> Callable[[], Sequence[object]]:
        """Return one whole inference, from handing over the inputs to holding the outputs."""


def engine_class(format_name: str) -> Callable[[Path, int], Engine]:
    loader: Callable[[Path, int], Engine] = import_module(f"{__name__}.{format_name}").Model
    return loader
