"""Lets threads and forked children call the library.

Tracing changes state that the whole process shares, such as `sys.stderr` and PyTorch's flags, and
timings need the computer to themselves. So calls take turns.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from threading import RLock
from typing import ParamSpec, TypeVar

import torch

from pocketbench.errors import PocketError

Parameters = ParamSpec("Parameters")
Outcome = TypeVar("Outcome")

_USE_SPAWN = 'Start it with multiprocessing.get_context("spawn").'

_turn = RLock()
_is_forked = _forked_mid_call = False


def _after_fork() -> None:
    global _is_forked, _forked_mid_call
    _is_forked = True
    if _turn.acquire(blocking=False):
        _turn.release()
    else:
        _forked_mid_call = True


os.register_at_fork(after_in_child=_after_fork)


def _start_autograd() -> None:
    """Started after a trace, it finds the tracer's stand-in GPU, and refuses every later fork."""
    if not torch.cuda.device_count() and not torch.backends.mps.is_built():
        with suppress(RuntimeError), torch.inference_mode(False), torch.enable_grad():
            torch.zeros((), device="cpu", requires_grad=True).neg().backward()


def exclusive(function: Callable[Parameters, Outcome]) -> Callable[Parameters, Outcome]:
    """One thread at a time runs any function that is marked so. They may call each other."""

    @wraps(function)
    def in_turn(*arguments: Parameters.args, **options: Parameters.kwargs) -> Outcome:
        if _forked_mid_call:
            raise PocketError(
                "This process was forked while another thread was inside pocketrank, so PyTorch's "
                f"state is half changed. {_USE_SPAWN}"
            )
        if _is_forked:
            torch.set_num_threads(1)  # OpenMP would wait for the parent's threads for ever.
        with _turn:
            _start_autograd()
            try:
                return function(*arguments, **options)
            except RuntimeError as error:
                if "fork-based multiprocessing" not in str(error):
                    raise
                raise PocketError(
                    f"PyTorch cannot compute gradients in this forked process. {_USE_SPAWN}"
                ) from error

    return in_turn
