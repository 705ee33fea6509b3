"""Evaluates a saved ML program op by op, since Core ML itself runs only on macOS."""

from collections.abc import Sequence
from pathlib import Path

from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.models.utils import load_spec

from pocketbench.protocol import Array
from pocketrank.backends.coreml.block import DTYPES, Block


def evaluate(path: Path, input_sets: Sequence[Sequence[Array]]) -> list[list[Array]]:
    """Raises `NotEvaluated` if the program has an op that there is no kernel for."""
    spec, weights = load_spec(str(path)), path / "Data/com.apple.CoreML/weights"
    main = Block(load(spec, spec.specificationVersion, str(weights)).functions["main"])
    dtypes = [DTYPES[variable.dtype] for variable in main.outputs]
    return [
        [value.to(dtype).numpy() for value, dtype in zip(main.run(inputs), dtypes, strict=True)]
        for inputs in input_sets
    ]
