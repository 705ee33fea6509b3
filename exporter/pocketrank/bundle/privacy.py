"""Keeps this computer's paths, and so its user's name, out of what a bundle says."""

import os
import re
from pathlib import Path

_LOG = re.compile(r"\s*\(full log: .*?\.log\)|\s*\(full log: [^)]*\)")
# A path starts a word, which "and/or", "1/2" and the "//" of an address do not.
_START = re.compile(r"(?:file://|(?<![\w./~)\]-])(?:~|\.\.?)?)(?=/[^\s/])(?<!:(?=//))")
_PLAIN_FOLDER = re.compile(r"[^\s/]+/+")
_SPACED_FOLDER = re.compile(r"(?:[^\s/]*[^\s/:;,'\"] +){1,5}[^\s/:]+/+")
_PROSE = re.compile(r"\.\w{1,12}[.)]* |\. ")  # A file's suffix, or a full stop, ends a path.


def _next_folder(folder: str, rest: str) -> str:
    """The folder's name that `rest` starts with, with its slash. Empty at the base name."""
    name, slash, _ = rest.partition("/")
    if slash and name == name.strip() and os.path.isdir(os.path.expanduser(folder + name)):  # noqa: PTH111, PTH112
        return name + slash
    if plain := _PLAIN_FOLDER.match(rest):
        return plain[0]
    spaced = _SPACED_FOLDER.match(rest)
    return spaced[0] if spaced and not _PROSE.search(spaced[0]) else ""


def without_local_paths(text: str) -> str:
    """Each path shrinks to its base name, and pointers to the converters' log go."""
    text, home = _LOG.sub("", text), str(Path.home())
    if len(home) > 1:  # The home folder's base name is the user's.
        text = re.sub(rf"(?<![\w.]){re.escape(home)}(?![\w-]|\.\w| \w+/)", "~", text)
    done = ""
    while start := _START.search(text):
        folder, rest = start[0].removeprefix("file://") + "/", text[start.end() + 1 :]
        while name := _next_folder(folder, rest):
            folder, rest = folder + name, rest[len(name) :]
        done, text = done + text[: start.start()], rest
    return done + text
