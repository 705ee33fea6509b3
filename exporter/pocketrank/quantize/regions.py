"""Which operations of a graph compute in low precision. One rule serves every format's graph.

Stages do, and so do the plain operations that lead from stages to other stages. All else stays in
fp32: what comes before the first stage and after the last, norms, masks, and arithmetic on ids.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar

Key = TypeVar("Key")


class Role(Enum):
    STAGE = auto()
    # Narrow on the way from stages to a stage, as a residual addition is.
    BRIDGE = auto()
    # Narrow after a stage, since it adds no rounding of its own.
    CLIP = auto()
    # Narrow on either side of a stage, since it only moves values.
    MOVE = auto()
    FLOAT = auto()


def roles(*, stages: str = "", bridges: str, clips: str, moves: str) -> dict[str, Role]:
    """Each argument lists the names of operations, with spaces between them."""
    lists = {Role.STAGE: stages, Role.BRIDGE: bridges, Role.CLIP: clips, Role.MOVE: moves}
    return {name: role for role, names in lists.items() for name in names.split()}


@dataclass(frozen=True)
class Step:
    """`inputs` leaves out constants."""

    role: Role
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]


def narrow_steps(steps: Mapping[Key, Step]) -> set[Key]:
    """`steps` are in the order in which they run."""
    makers = {value: key for key, step in steps.items() for value in step.outputs}
    readers: dict[Key | None, list[Key]] = defaultdict(list)
    fed: set[Key] = set()

    def follows(step: Step, earlier: set[Key]) -> bool:
        return bool(step.inputs) and all(makers.get(value) in earlier for value in step.inputs)

    for key, step in steps.items():
        for value in step.inputs:
            readers[makers.get(value)].append(key)
        if step.role is Role.STAGE or (step.role is not Role.FLOAT and follows(step, fed)):
            fed.add(key)
    narrow: set[Key] = set()
    for key, step in reversed(list(steps.items())):
        are_narrow = [reader in narrow for reader in readers[key]]
        leads_in = step.role is Role.MOVE and all(are_narrow)
        if step.role is Role.STAGE or (any(are_narrow) and (key in fed or leads_in)):
            narrow.add(key)
    for key, step in steps.items():
        if step.role in (Role.CLIP, Role.MOVE) and key in fed and follows(step, narrow):
            narrow.add(key)
    return narrow
