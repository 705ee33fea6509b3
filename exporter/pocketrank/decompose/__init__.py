"""Decompositions of plain tensors. They fit the weights alone; `compress` fits the data."""

from pocketrank.decompose.cp import cp, cp_to_tensor
from pocketrank.decompose.svd import truncated_svd
from pocketrank.decompose.tt import choose_modes, tt_matrix, tt_svd, tt_to_matrix, tt_to_tensor
from pocketrank.decompose.tucker import tucker2

__all__ = [
    "choose_modes",
    "cp",
    "cp_to_tensor",
    "truncated_svd",
    "tt_matrix",
    "tt_svd",
    "tt_to_matrix",
    "tt_to_tensor",
    "tucker2",
]
