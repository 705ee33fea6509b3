"""Finds tasks and methods by their files, so that a new one needs no entry in any list."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any


def defined_in(package: str, name: str) -> list[Any]:
    """The value of `name` in each of the package's files that has one."""
    files = iter_modules(import_module(package).__path__)
    modules = (import_module(f"{package}.{file.name}") for file in files)
    return [getattr(module, name) for module in modules if hasattr(module, name)]
