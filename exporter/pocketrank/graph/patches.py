"""Every change to the internals of PyTorch's tracer, for as long as a trace lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import dropwhile
from traceback import StackSummary
from typing import Any
from unittest.mock import patch

from torch._export import utils
from torch.fx.proxy import TracerBase
from torch.utils._sympy.functions import Mod

from pocketrank.graph.origins import is_users_file

_stock_remainder = Mod.eval


def _remainder(dividend: Any, divisor: Any) -> Any:
    """Teaches the tracer that 36b % 27b is 9b. It asks in a reshape, and else refuses the batch."""
    if divisor.free_symbols and (ratio := dividend / divisor).is_Rational:
        return divisor * (ratio % 1)
    return _stock_remainder(dividend, divisor)


def _users_frames(_: object, stack: StackSummary) -> StackSummary:
    """A trace notes only the lines of `forward` methods, and not of the functions they call."""
    inside = dropwhile(lambda frame: frame.name != "forward", stack)
    return StackSummary.from_list([frame for frame in inside if is_users_file(frame.filename)])


@contextmanager
def patched_tracer() -> Iterator[None]:
    with (
        patch.object(Mod, "eval", staticmethod(_remainder)),
        patch.object(TracerBase, "_filter_traceback_frames", _users_frames),
        # It lists all of PyTorch's ops, dozens of times in each decomposition of a graph.
        patch.object(utils, "_materialize_cpp_cia_ops", cache(utils._materialize_cpp_cia_ops)),
    ):
        yield
