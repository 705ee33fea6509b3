"""Stores mostly-zero weights sparsely."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pocketrank.backends.sparse import is_worth_it, stored_places


def sparsify(path: Path) -> None:
    model = onnx.load(path)
    for tensor in list(model.graph.initializer):
        values = numpy_helper.to_array(tensor)
        if values.dtype.kind == "f" and is_worth_it(values):
            stored = stored_places(values)
            entries = numpy_helper.from_array(values[stored], tensor.name)
            places = numpy_helper.from_array(np.flatnonzero(stored))
            model.graph.initializer.remove(tensor)
            model.graph.sparse_initializer.append(
                helper.make_sparse_tensor(entries, places, values.shape)
            )
    path.write_bytes(model.SerializeToString())
