"""Model files that hold one plan with random weights, written in milliseconds.

The vendors' converters take seconds a file, which would allow only a handful of candidates.
"""

from collections.abc import Callable, Sequence
from importlib import import_module

from pocketrank.plan.ops import Gather, Op
from pocketrank.quantize.recipe import Mode
from pocketrank.tune.probes.int8 import quantize_litert, quantize_onnx


def can_probe(format_name: str, ops: Sequence[Op]) -> bool:
    return format_name != "coreml" and not any(isinstance(op, Gather) for op in ops)


def probe_file(format_name: str, ops: Sequence[Op], int8: Mode | None = None) -> bytes:
    """The first operation must be a reshape, which gives the input's shape.

    In int8, the others must all be convs or all be linear.
    """
    write: Callable[..., bytes] = import_module(f"{__name__}.{format_name}").write
    shape, steps = ops[0].shape, ops[1:]
    if int8 is None:
        return write(shape, steps)
    if format_name == "litert":
        return quantize_litert(write(shape, steps), int8)
    if format_name == "onnx":
        return quantize_onnx(write(shape, steps), int8, shape)
    return write(shape, steps, int8)
