"""ONNX Runtime on its CPU provider."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from pocketbench.engines import InputSpec
from pocketbench.protocol import Array

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, as the library loads.

import onnxruntime

onnxruntime.disable_telemetry_events()

NUMPY_NAMES = {"float": "float32", "double": "float64"}


class Model:
    def __init__(self, path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def input_specs(self) -> list[InputSpec]:
        specs: list[InputSpec] = []
        for entry in self.session.get_inputs():
            kind = entry.type.removeprefix("tensor(").removesuffix(")")
            shape = [size if isinstance(size, int) else 1 for size in entry.shape]
            specs.append((shape, NUMPY_NAMES.get(kind, kind)))
        return specs

    def bind(self, inputs: Sequence[Array]) -> Callable[[], Sequence[object]]:
        names = [entry.name for entry in self.session.get_inputs()]
        outputs = [entry.name for entry in self.session.get_outputs()]
        return partial(self.session.run, outputs, dict(zip(names, inputs, strict=True)))
