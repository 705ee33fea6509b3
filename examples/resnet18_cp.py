"""timm's ResNet-18 with every 3x3 conv as a tensorly-torch CP conv.

    pocketrank export examples/resnet18_cp.py:build --out build/resnet18_cp
    pocketrank bench build/resnet18_cp

The weights are random, which is enough to measure speed. Pass `--weights` for trained ones.
"""

import timm
import tltorch
import torch
from torch import nn


def build() -> nn.Module:
    torch.manual_seed(0)
    model = timm.create_model("resnet18")
    for name, conv in list(model.named_modules()):
        if isinstance(conv, nn.Conv2d) and conv.kernel_size == (3, 3):
            factorized = tltorch.FactorizedConv.from_conv(
                conv,
                rank=0.25,
                factorization="cp",
                implementation="factorized",
                decompose_weights=False,
            )
            factorized.reset_parameters(std=conv.weight.std().item())
            model.set_submodule(name, factorized)
        elif isinstance(conv, nn.BatchNorm2d):
            nn.init.ones_(conv.weight)  # timm starts some at zero, which would hide those convs.
    return model.eval()
