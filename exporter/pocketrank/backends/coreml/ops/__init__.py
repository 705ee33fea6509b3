"""What each op of an ML program computes, as Core ML's documentation defines it.

A kernel takes the op's own parameters by name. coremltools can infer the values of some ops
too, but slowly, and without their epsilons.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from pocketrank.backends.base import NotEvaluated
from pocketrank.backends.coreml.ops import arithmetic, indexing, layers, windows

Kernel = Callable[[Any], Sequence[Tensor]]

KERNELS: dict[str, Callable[..., Any]] = {
    **arithmetic.KERNELS,
    **indexing.KERNELS,
    **layers.KERNELS,
    **windows.KERNELS,
}
# Kernels take these as tensors, and every other parameter as a number, list or string.
OPERANDS = {
    *("x", "y", "a", "b", "cond", "values", "data", "indices", "updates", "ref_tensor", "value"),
    *("weight", "bias", "alpha", "beta", "gamma", "mean", "variance", "epsilon", "coordinates"),
    *("initial_h", "initial_c", "weight_ih", "weight_hh"),
    *("weight_ih_back", "weight_hh_back", "bias_back"),
}


def kernel_of(op: Any) -> Kernel:
    if op.op_type not in KERNELS:
        raise NotEvaluated(op.op_type)
    compute, operands, settings = KERNELS[op.op_type], {}, {}
    for name, variable in op.inputs.items():
        if name in OPERANDS or variable.val is None:
            operands[name] = variable
        else:
            settings[name] = np.asarray(variable.val).tolist()

    def kernel(values: Mapping[Any, Tensor]) -> Sequence[Tensor]:
        def read(name: str, variable: Any) -> Any:
            if isinstance(variable, list | tuple):
                return [values[part] for part in variable]
            return values[variable] if name in OPERANDS else values[variable].tolist()

        result = compute(**{name: read(name, each) for name, each in operands.items()}, **settings)
        return [result] if isinstance(result, Tensor) else result

    return kernel
