"""LiteRT (TFLite), with its XNNPACK delegate."""

from functools import cache
from importlib import import_module
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from pocketbench.manifest import TensorSpec
from pocketrank.backends.base import Backend, Contents, Conversion, FileOp
from pocketrank.backends.litert.convert import convert, load
from pocketrank.backends.litert.read import read
from pocketrank.memory import LARGE_MODEL_BYTES, return_memory
from pocketrank.plan.cost import XNNPACK

BACKEND = Backend("litert", ("litert-torch", "ai-edge-litert"), XNNPACK, load, convert, read)
