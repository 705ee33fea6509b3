"""The forms that a dense layer can take. Every file here that defines `METHODS` adds some."""

from typing import Any, NamedTuple

from torch import nn

from pocketrank.compression.methods.base import Method
from pocketrank.compression.problem import Problem
from pocketrank.compression.sites import Dense
from pocketrank.plugins import defined_in


def all_methods() -> dict[str, Method]:
    return {method.name: method for found in defined_in(__name__, "METHODS") for method in found}


class Form(NamedTuple):
    method: str
    rank: int

    def blank(self, dense: Dense, **factory: Any) -> nn.Module:
        return all_methods()[self.method].blank(dense, self.rank, **factory)

    def fit(self, problem: Problem, quick: bool = False) -> nn.Module:
        return all_methods()[self.method].fit(problem, self.rank, quick)


# A layer that is not listed stays dense.
Forms = dict[str, Form]
# A number per layer and form: what it costs, saves or harms.
Table = dict[str, dict[Form, float]]
