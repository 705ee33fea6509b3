"""Models for the GPU: every kind of layer, and operations on each side of the compiler's rules."""

import tltorch
import torch
from torch import nn
from torch.nn import functional
from torchvision.models.mobilenetv3 import InvertedResidual, InvertedResidualConfig
from torchvision.models.resnet import BasicBlock

from models import Function, Parallel, randomized, tltorch_conv, tltorch_linear, torchtt_linear
from pocketrank import nn as layers


def _together(*pairs):
    return Parallel(layer for layer, _ in pairs).eval(), [x for _, x in pairs]


def linear_layers():
    return _together(
        (layers.TTLinear((4, 8, 8), (8, 4, 8), 4), torch.randn(2, 256)),
        (layers.LowRankLinear(96, 64, 16), torch.randn(1, 3, 96)),
        (torchtt_linear((3, 5, 7), (4, 5, 6), 3), torch.randn(1, 3, 5, 7)),
        (tltorch_linear((4, 5, 6), (3, 4, 7), 16, "cp"), torch.randn(2, 120)),
        (tltorch_linear((4, 5, 6), (3, 4, 7), 3, "tucker"), torch.randn(3, 120)),
        (randomized(tltorch.TRL((6, 4, 5), (7,), bias=True, rank=3)), torch.randn(2, 6, 4, 5)),
        (randomized(tltorch.TCL((6, 4, 5), (3, 2, 4))), torch.randn(3, 6, 4, 5)),
    )


def conv_layers():
    kinds = (layers.CPConv2d, layers.TuckerConv2d, layers.TTConv2d, layers.LowRankConv2d)
    convs = [kind(16, 32, 3, 12, padding=1) for kind in (*kinds, layers.SplitConv2d)]
    convs.append(tltorch_conv(16, 8, (3, 5), 4, "cp", stride=(2, 1), dilation=(1, 2)))
    return _together(
        *((conv, torch.randn(1, 16, 9, 11)) for conv in convs),
        (tltorch_conv(8, 12, (5,), 4, "cp", stride=2), torch.randn(1, 8, 20)),
    )


def embedding_layers():
    tables = [layers.TTEmbedding((10, 10, 10), (4, 4, 4), 4), layers.LowRankEmbedding(1000, 64, 8)]
    tables += [
        randomized(tltorch.FactorizedEmbedding(1000, 64, factorization=family, rank=4))
        for family in ("cp", "tucker")
    ]
    return _together(*((table, torch.randint(1000, (2, 9))) for table in tables))


def recurrent_layers():
    cells = [kind((8, 8), (4, 4), 3) for kind in (layers.TTGRU, layers.TTLSTM, layers.TTRNN)]
    cells.append(layers.LowRankRecurrent("lstm", 64, 16, 8))
    return _together(
        *((cell, torch.randn(3, 1, 64)) for cell in cells),
        (layers.StreamingStep(layers.TTGRU((8, 8), (4, 4), 3)), torch.randn(1, 64)),
    )


def pruned_layers(zeros=0.5):
    gate = layers.SBPGate(32)
    gate.log_sigma.data[:8] = 3
    conv, linear = layers.SparseVDConv2d(8, 32, 3), layers.SparseVDLinear(32 * 4, 16)
    for layer in (conv, linear):
        layer.log_sigma2.data[torch.rand_like(layer.weight) < zeros] = 10
    return _together(
        (nn.Sequential(conv, nn.ReLU(), gate, nn.Flatten(), linear), torch.randn(1, 8, 4, 4))
    )


def _functions(table):
    return [(Function(f), torch.randn(shape)) for shape, fs in table.items() for f in fs]


def operations():
    inf, f = torch.inf, functional
    functions = {
        (8,): [
            lambda x: x.softmax(0) + x.cumsum(0) + x.flip(0),
            lambda x: x[1:5] + x[::2] + x.topk(4).values + x.sum(),
            lambda x: torch.cat([x, x.exp()]),
            lambda x: x.argmax(0, keepdim=True),
        ],
        (2, 8): [
            *(f.silu, f.hardswish, f.mish, f.elu, f.leaky_relu, f.softplus, f.relu6, f.normalize),
            *(torch.erf, torch.sum, torch.tril, torch.round, torch.ceil, torch.neg, torch.square),
            lambda x: x.log_softmax(1) + x.softmax(1) + x.cumsum(0) + x.cumsum(1),
            lambda x: x.argmax(1) + x.argmin(1),
            lambda x: x.topk(3).values,
            lambda x: x.repeat(2, 2),
            lambda x: x[:, [0, 3, 1]] + x[:, ::3],
            lambda x: f.pad(x, (1, 2)),
            lambda x: x.masked_fill(x < 0, -inf).sigmoid(),
            lambda x: x.clamp(-1, 1) + x.minimum(x.flip(1)),
            lambda x: (x + torch.tensor([0.0, -inf] * 4)).sigmoid(),
            lambda x: ((3 * x).int() % 2).float(),
            lambda x: torch.cat([x, torch.ones(1, 8)]),
            lambda x: (x > 0).any(1).float(),
        ],
        (2, 3, 8): [
            lambda x: f.pad(x, (1, 2)),
            lambda x: f.pad(x, (0, 0, 1, 2)),
            lambda x: x @ x.transpose(1, 2),
            lambda x: x @ torch.arange(64.0).reshape(2, 8, 4),
            lambda x: x - x.mean(0) + x.amax(1, keepdim=True) * x.sum((0, 1)),
            lambda x: x.argmax(0),
            lambda x: x.argmax(1),
            lambda x: x.cumsum(0) + x.cumsum(1) + x.cumsum(2) + x.softmax(2) + x.flip(0, 1),
            lambda x: x[:, ::2, 1::3] + x.topk(3).values[:, :2],
            lambda x: torch.stack(x.unbind(1)[::2]),
            lambda x: f.layer_norm(x, (8,)),
            lambda x: x[:, :, None] * x[:, None, :1],
            lambda x: torch.where(x[:1] > 0, x, x[:, :1]),
        ],
        (1, 3, 8): [
            lambda x: f.pad(x, (1, 2)),
            lambda x: f.pad(x, (0, 0, 1, 2), value=2),
            lambda x: f.pad(x, (0, 0, 0, 0, 1, 0)),
            lambda x: f.pad(x, (1, 2), "reflect"),
        ],
        (2, 4, 6, 6): [
            lambda x: f.max_pool2d(x, 3, 2, 1),
            lambda x: f.avg_pool2d(x, 3, 2, 1),
            lambda x: f.pad(x, (1, 2, 1, 1), "reflect"),
            lambda x: f.pad(x, (1, 0, 0, 0, 0, 0, 1, 1), value=-inf).sigmoid(),
            lambda x: f.interpolate(x, scale_factor=2.0, mode="bilinear"),
            lambda x: f.pixel_shuffle(x, 2),
            lambda x: f.group_norm(x, 2),
            lambda x: f.scaled_dot_product_attention(x, x, x, is_causal=True),
            lambda x: x @ x[:1],
            lambda x: x + x[0].flip(0),
        ],
    }
    return _together(
        *_functions(functions),
        (nn.ConvTranspose2d(4, 4, 3, 2), torch.randn(1, 4, 5, 5)),
        (nn.Conv3d(2, 4, 2), torch.randn(1, 2, 4, 4, 4)),
        (nn.Conv2d(8, 8, 3, groups=2), torch.randn(1, 8, 5, 5)),
        (nn.Conv2d(4, 8, 3, groups=4), torch.randn(1, 4, 5, 5)),
        (nn.PReLU(4), torch.randn(1, 4, 5, 5)),
    )


def image_network():
    """The operations of a ResNet, whose max pool is padded, and of a MobileNet."""
    inverted = InvertedResidualConfig(16, 3, 32, 16, True, "HS", 1, 1, 1)
    network = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1), BasicBlock(16, 16)),
        InvertedResidual(inverted, nn.BatchNorm2d),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)),
    )
    return _together((network, torch.randn(1, 3, 32, 32)))
