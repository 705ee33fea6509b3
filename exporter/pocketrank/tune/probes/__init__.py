"""Model files that hold one plan with random weights, written in milliseconds.

The vendors' converters take seconds a file, which would allow only a handful of candidates.
"""

from collections.abc import Sequence
from importlib import import_module

from pocketrank.plan.ops import Gather, Op


def can_probe(format_name: str, ops: Sequence[Op]) -> bool:
    return format_name != "coreml" and not any(isinstance(op, Gather) for op in ops)


def probe_file(format_name: str, ops: Sequence[Op]) -> bytes:
    """The first operation must be a reshape, which gives the input's shape."""
    content: bytes = import_module(f"{__name__}.{format_name}").write(ops[0].shape, ops[1:])
    return content
