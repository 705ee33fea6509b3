"""Where in the user's model an operation comes from, in words."""

import re
from pathlib import Path

import torch
from torch.fx import Node

from pocketrank.graph.ops import op_name

_FRAME = re.compile(r'File "(.+)", line (\d+), in .*\n +(?!File ")(.*)')
_NOT_THE_USERS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/", "<")
_KEY = "origin"


def is_users_file(filename: str) -> bool:
    return not filename.startswith(_NOT_THE_USERS)


def _traced_origin(node: Node) -> str:
    frames = [
        f"at {Path(path).name}:{line} ({code.strip()})"
        for path, line, code in _FRAME.findall(node.meta.get("stack_trace") or "")
        if is_users_file(path)
    ]
    modules = [
        f"in {name} ({str(kind).rpartition('.')[2]})"
        for name, kind in node.meta.get("nn_module_stack", {}).values()
        if name
    ]
    return " ".join(modules[-1:] + frames[-1:])


def origin_of(node: Node) -> str:
    """Such as "in encoder.0 (Block) at net.py:12 (y = x.cummax(1))", or nothing."""
    return node.meta.get(_KEY) or _traced_origin(node)


def mark_origin(node: Node, source: Node) -> None:
    """Keeps that much of a traced node's notes, and no more."""
    node.meta = {_KEY: origin_of(source)}


def described(node: Node) -> str:
    return f"`{op_name(node)}` {origin_of(node)}".strip()
