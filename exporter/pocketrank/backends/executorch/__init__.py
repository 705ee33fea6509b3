"""ExecuTorch, with its XNNPACK delegate."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from pocketbench.errors import PocketError
from pocketbench.manifest import TensorSpec
from pocketrank.backends.base import Backend, Contents, Conversion, FileOp
from pocketrank.backends.executorch.convert import convert, load
from pocketrank.backends.executorch.read import read
from pocketrank.plan.cost import XNNPACK

BACKEND = Backend("executorch", ("executorch",), XNNPACK, load, convert, read)
