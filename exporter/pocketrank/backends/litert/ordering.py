"""`topk` and its kin as LiteRT's own TOPK_V2. The converter writes a sort that no runtime has."""

from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from pocketrank.graph.replace import replace_ops
from pocketrank.spellings.indexing import ORDERINGS


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    import_module("litert_torch.backend.experimental.torch_tfl")
    values, places = torch.ops.tfl.topk_v2((x if largest else -x).transpose(dim, -1), k)
    return (values if largest else -values).transpose(dim, -1), places.transpose(dim, -1).long()


def use_own_topk(module: GraphModule) -> None:
    spellings = {name: partial(spelling, topk=_topk) for name, spelling in ORDERINGS.items()}
    replace_ops(module, {**spellings, "topk": _topk})
