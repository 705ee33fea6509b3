"""Stores mostly-zero weights sparsely."""

from collections import Counter
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from pocketrank.backends.litert.edits import add_code
from pocketrank.backends.sparse import is_worth_it, stored_places


def _compressed_rows(schema: Any, stored: Any) -> Any:
    """Every axis dense but the last, which is stored as compressed rows."""
    rows = stored.reshape(-1, stored.shape[-1])
    starts = np.concatenate([[0], rows.sum(axis=1).cumsum()]).astype(np.int32)
    narrow = rows.shape[1] <= 2**16
    kinds, columns = schema.SparseIndexVector, rows.nonzero()[1]
    last = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=kinds.Int32Vector,
        arraySegments=schema.Int32VectorT(starts),
        arrayIndicesType=kinds.Uint16Vector if narrow else kinds.Int32Vector,
        arrayIndices=schema.Uint16VectorT(columns.astype(np.uint16))
        if narrow
        else schema.Int32VectorT(columns.astype(np.int32)),
    )
    dense = [schema.DimensionMetadataT(denseSize=size) for size in stored.shape[:-1]]
    return schema.SparsityParametersT(list(range(stored.ndim)), None, [*dense, last])


def sparsify(path: Path) -> None:
    model = flatbuffer_utils.read_model_with_mutable_tensors(str(path))
    graph, densify = model.subgraphs[0], add_code(model, schema.BuiltinOperator.DENSIFY)
    dtypes = {schema.TensorType.FLOAT32: np.float32, schema.TensorType.FLOAT16: np.float16}
    owners = Counter(tensor.buffer for tensor in graph.tensors)
    for number, tensor in enumerate(list(graph.tensors)):
        buffer = model.buffers[tensor.buffer]
        if buffer.data is None or tensor.type not in dtypes or owners[tensor.buffer] > 1:
            continue
        values = np.frombuffer(bytes(buffer.data), dtypes[tensor.type]).reshape(tensor.shape)
        if values.ndim > 1 and is_worth_it(values):
            stored, sparse = stored_places(values), copy(tensor)
            buffer.data, sparse.sparsity = (
                values[stored].view(np.uint8),
                _compressed_rows(schema, stored),
            )
            tensor.buffer, sparse.name = 0, tensor.name + b"_sparse"
            expand = schema.OperatorT(densify, [len(graph.tensors)], [number])
            graph.tensors.append(sparse)
            graph.operators.insert(0, expand)
    if graph.operators[0].opcodeIndex == densify:
        flatbuffer_utils.write_model(model, str(path))
