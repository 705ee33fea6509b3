"""Rounds weights to int8 so that their errors cancel on real inputs.

Each column's error is made up for by the columns that are still to be rounded, as in GPTQ (Frantar
et al., 2022). The results lie on the vendors' own grid, so that their quantizers leave them be.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn import functional

from pocketrank.graph.run import Cursor
from pocketrank.graph.weighted import WeightedOp, weighted_ops
from pocketrank.quantize.stages import Samples

LEVELS = 127
_SAMPLES, _ROWS = 16, 4096
# Errors are traded within blocks of columns, each seen on several times as many rows.
_LEAST_BLOCK, _MOST_BLOCK, _ROWS_PER_COLUMN = 8, 576, 4
_DAMPING = 0.01


def steps_of(weight: Tensor, axes: tuple[int, ...]) -> Tensor:
    return weight.abs().amax(axes, keepdim=True).clamp_min(1e-30) / LEVELS


def _patches(stage: WeightedOp, images: Tensor) -> Tensor:
    """Strides and dilations are left out: neighbours are much alike at any of them."""
    kernel = stage.weight.shape[2:]
    images = images.reshape(-1, *images.shape[-3:])
    patches = functional.unfold(images, kernel, padding=tuple(size // 2 for size in kernel))
    return patches.movedim(1, -1).flatten(0, -2)


def compensated(weight: Tensor, rows: Tensor) -> Tensor:
    """`weight` is (outputs, inputs), and `rows` are inputs that it will multiply."""
    steps, width = steps_of(weight, (1,)), weight.shape[1]
    block = max(1, min(_MOST_BLOCK, width, len(rows) // _ROWS_PER_COLUMN))

    def blocks(matrix: Tensor) -> Tensor:
        """(blocks, columns of a block, rows)"""
        return functional.pad(matrix, (0, -width % block)).T.reshape(-1, block, len(matrix))

    inputs, levels = (
        blocks(rows / rows.abs().max().clamp_min(1e-30)),
        blocks(weight / steps).clone(),
    )
    moments = (inputs @ inputs.mT).double()
    diagonal = moments.diagonal(dim1=1, dim2=2)
    # A column that was silent here may not be so on other data.
    diagonal += _DAMPING * (diagonal + diagonal.mean()) + 1e-30
    factors = torch.linalg.cholesky(torch.linalg.inv(moments), upper=True)
    shares = (factors / factors.diagonal(dim1=1, dim2=2)[..., None]).mT.float().contiguous()
    errors = torch.zeros_like(levels)
    for column in range(block):
        exact = levels[:, column]
        wanted = exact - (shares[:, column, None, :column] @ errors[:, :column])[:, 0]
        # Each row's largest weight sets its step, and so has to stay.
        chosen = (
            torch.where(exact.abs() > LEVELS - 0.5, exact, wanted).round().clamp(-LEVELS, LEVELS)
        )
        errors[:, column], levels[:, column] = wanted - chosen, chosen
    return levels.flatten(0, 1)[:width].T * steps


@torch.no_grad()
def fitted_weights(module: GraphModule, samples: Samples) -> dict[str, Tensor]:
    """By buffer name, for the 2-D convs that see enough patches."""
    stages, samples = weighted_ops(module), samples[:_SAMPLES]
    convs = {
        n: s for n, s in stages.items() if s.kind == "conv2d" and s.owns_weights and s.groups == 1
    }
    seen: dict[Node, list[Tensor]] = defaultdict(list)
    generator = torch.Generator().manual_seed(0)

    def read(reader: Node, source: Node, value: Any) -> Any:
        if reader in convs and source is convs[reader].source:
            rows = _patches(convs[reader], value).nan_to_num(0, 0, 0)
            picks = torch.randperm(len(rows), generator=generator)[: _ROWS // len(samples)]
            seen[reader].append(rows[picks])
        return value

    for sample in samples:
        Cursor(module, sample, read=read).finish()
    weights = {}
    for node, stage in convs.items():
        rows = torch.cat(seen.pop(node))
        if len(rows) >= _LEAST_BLOCK * _ROWS_PER_COLUMN:
            (name,) = stage.weights
            weights[name] = compensated(stage.weight.flatten(1), rows).reshape(stage.weight.shape)
    return weights
