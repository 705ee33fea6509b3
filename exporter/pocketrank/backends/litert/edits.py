"""Additions to an unpacked TFLite model. Each returns the number of what it added."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema


def add_code(model: Any, code: int) -> int:
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
    return len(model.operatorCodes) - 1


def add_buffer(model: Any, values: Any) -> int:
    model.buffers.append(schema.BufferT(values.ravel().view(np.uint8)))
    return len(model.buffers) - 1
