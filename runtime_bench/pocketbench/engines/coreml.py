"""Core ML, which runs on macOS only and picks its own thread count."""

from collections.abc import Callable, Sequence
from pathlib import Path

import coremltools

from pocketbench.engines import InputSpec
from pocketbench.protocol import Array


class Model:
    def __init__(self, path: Path, threads: int) -> None:
        self.model = coremltools.models.MLModel(str(path))
        self.description = self.model.get_spec().description

    def input_specs(self) -> list[InputSpec]:
        arrays = [entry.type.multiArrayType for entry in self.description.input]
        return [
            (list(array.shape), "int32" if array.dataType == array.INT32 else "float32")
            for array in arrays
        ]

    def bind(self, inputs: Sequence[Array]) -> Callable[[], Sequence[object]]:
        feed = dict(zip((entry.name for entry in self.description.input), inputs, strict=True))
        outputs = [entry.name for entry in self.description.output]

        def infer() -> list[object]:
            prediction = self.model.predict(feed)
            return [prediction[name] for name in outputs]

        return infer
