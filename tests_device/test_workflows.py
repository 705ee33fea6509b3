"""The GitHub workflows have never run, so their syntax, expressions and scripts are checked."""

import os

from tools import REPOSITORY, TOOLS, run


def test_actionlint_finds_nothing():
    workflows = sorted(REPOSITORY.glob(".github/workflows/*.yml"))
    assert [path.stem for path in workflows] == ["android", "ios", "tests"]
    programs = TOOLS / "actionlint/bin"
    path = f"{programs}:{os.environ['PATH']}"  # actionlint uses shellcheck if it finds it.
    assert run(programs / "actionlint", *workflows, env=os.environ | {"PATH": path}) == ""
