"""ExecuTorch, with its XNNPACK delegate."""

from pocketrank.backends.base import Backend
from pocketrank.backends.executorch.convert import convert, load
from pocketrank.backends.executorch.read import read
from pocketrank.plan.cost import XNNPACK

BACKEND = Backend("executorch", ("executorch",), XNNPACK, load, convert, read)
