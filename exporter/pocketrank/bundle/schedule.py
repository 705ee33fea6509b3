"""Makes a bundle's files side by side, or one format at a time if memory would run short."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import psutil

from pocketbench.errors import PocketError
from pocketbench.manifest import Failure, ModelFile
from pocketbench.progress import Progress
from pocketrank.backends import processes
from pocketrank.bundle.drafts import FileOrder
from pocketrank.bundle.files import make_file
from pocketrank.memory import LARGE_MODEL_BYTES, return_memory

Outcome = ModelFile | Failure

MEMORY_BUDGET = 6 * 2**30
# A converter's own code, and how often it and the runtime hold the weights.
_CONVERTER_BYTES, _COPIES = 1.2 * 2**30, 8


def _fits_side_by_side(orders: list[FileOrder]) -> bool:
    largest = max((order.weight_bytes for order in orders), default=0)
    lanes = len({processes.lane_of(order.backend) for order in orders})
    needed = psutil.Process().memory_info().rss + lanes * (_CONVERTER_BYTES + _COPIES * largest)
    return largest <= LARGE_MODEL_BYTES or needed <= MEMORY_BUDGET


def _side_by_side(
    orders: list[FileOrder], attempt: Callable[[FileOrder], Outcome]
) -> list[Outcome]:
    lanes = {processes.lane_of(order.backend): ThreadPoolExecutor(1) for order in orders}
    futures = [lanes[processes.lane_of(order.backend)].submit(attempt, order) for order in orders]
    try:
        return [future.result() for future in futures]
    except BaseException:
        for future in futures:
            future.cancel()
        processes.stop_processes()
        raise
    finally:
        for lane in lanes.values():
            lane.shutdown()


def make_files(
    orders: list[FileOrder], draft: Path, log: Path, progress: Progress
) -> list[Outcome]:
    """Orders of one format must be neighbours."""

    def attempt(order: FileOrder) -> Outcome:
        progress(f"Converting and checking {order.relative_path}")
        try:
            return make_file(order, draft, log)
        except PocketError as error:
            return Failure(format=order.backend.name, role=order.role, reason=str(error))

    if _fits_side_by_side(orders):
        return _side_by_side(orders, attempt)
    outcomes = []
    for backend, group in groupby(orders, lambda order: order.backend):
        processes.stop_processes(but=backend)
        return_memory()
        outcomes += _side_by_side(list(group), attempt)
    return outcomes
