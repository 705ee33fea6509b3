"""Models from other libraries, with weights that make a wrong result visible."""

import tltorch
import torch
import torchtt
from torch import nn


def randomized(model):
    """Libraries start biases at zero or leave weights unset."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(torch.randn_like(parameter) * 0.5)
        for module in model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.running_mean.normal_()
                module.running_var.uniform_(0.5, 2)
    return model.eval()


def torchtt_linear(in_modes, out_modes, rank):
    ranks = [1, *[rank] * (len(in_modes) - 1), 1]
    return randomized(torchtt.nn.LinearLayerTT(list(in_modes), list(out_modes), ranks))


def tltorch_linear(in_modes, out_modes, rank, factorization="blocktt", **options):
    layer = tltorch.FactorizedLinear(
        in_modes, out_modes, rank=rank, factorization=factorization, **options
    )
    return randomized(layer)


def tltorch_conv(inputs, outputs, kernel, rank, factorization, bias=True, **options):
    layer = tltorch.FactorizedConv(
        inputs, outputs, kernel, rank=rank, factorization=factorization, bias=bias, **options
    )
    return randomized(layer)


class Function(nn.Module):
    """`function(x, *constants)` as a module, with random constants of the given shapes."""

    def __init__(self, function, *shapes):
        super().__init__()
        self.function = function
        self.constants = nn.ParameterList(torch.randn(shape) for shape in shapes)

    def forward(self, x):
        return self.function(x, *self.constants)


class Parallel(nn.Module):
    """Several layers in one model, so that one conversion checks them all."""

    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs):
        return [layer(x) for layer, x in zip(self.layers, inputs, strict=True)]
