"""LiteRT's interpreter with its default XNNPACK delegate."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from pocketbench.engines import InputSpec
from pocketbench.protocol import Array


class Model:
    def __init__(self, path: Path, threads: int) -> None:
        self.interpreter = Interpreter(model_path=str(path), num_threads=threads)
        self.interpreter.allocate_tensors()

    def input_specs(self) -> list[InputSpec]:
        details = self.interpreter.get_input_details()
        return [(entry["shape"].tolist(), np.dtype(entry["dtype"]).name) for entry in details]

    def bind(self, inputs: Sequence[Array]) -> Callable[[], Sequence[object]]:
        interpreter = self.interpreter
        feed = []
        for entry, array in zip(interpreter.get_input_details(), inputs, strict=True):
            if tuple(entry["shape"]) != array.shape:
                interpreter.resize_tensor_input(entry["index"], array.shape, strict=True)
            feed.append((entry["index"], array))
        interpreter.allocate_tensors()
        outputs = [entry["index"] for entry in interpreter.get_output_details()]

        def infer() -> list[object]:
            for index, array in feed:
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in outputs]

        return infer
