"""The network that export time is measured on. With an empty cache folder:

export POCKETRANK_CACHE=$(mktemp -d)
time pocketrank export benchmarks/cold_export.py:build --out build/cold
"""

import torch
from torch import nn
from torchtt.nn import LinearLayerTT


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    model = nn.Sequential(
        LinearLayerTT([16, 16, 16, 16], [8, 8, 8, 8], [1, 3, 3, 3, 1]),
        nn.ReLU(),
        LinearLayerTT([8, 8, 8, 8], [4, 4, 4, 4], [1, 2, 2, 2, 1]),
        nn.ReLU(),
        LinearLayerTT([4, 4, 4, 4], [2, 4, 2, 4], [1, 2, 2, 2, 1]),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    return model, (torch.randn(1, 16, 16, 16, 16),)
