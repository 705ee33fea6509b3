"""Imports coremltools without the libraries that it would load for other frameworks."""

import sys
from importlib import import_module

# coremltools imports each of these if it can, which takes seconds and serves nothing here.
UNNEEDED = (
    "executorch",
    "sklearn",
    "tensorflow",
    "torchao",
    "torchvision",
    "transformers",
    "xgboost",
)


_hidden = [name for name in UNNEEDED if name not in sys.modules]
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    coremltools = import_module("coremltools")
finally:
    for _name in _hidden:
        del sys.modules[_name]
