"""The layers that tensorly-torch's user guide and torchTT's examples build, in every format."""

import tltorch
import torch
from torch import nn
from torchtt.nn import LinearLayerTT

import pocketrank
from checks import assert_matches
from models import Parallel, randomized


def tensorly_torch_layers():
    conv, linear, table = nn.Conv2d(16, 32, 3), nn.Linear(16, 10), nn.Embedding(1000, 64)
    from_conv, from_linear = tltorch.FactorizedConv.from_conv, tltorch.FactorizedLinear.from_linear
    convs = [
        tltorch.FactorizedConv(16, 32, 3, order=2, rank="same", factorization="cp"),
        tltorch.FactorizedConv(16, 32, kernel_size=(3, 3), rank="same"),
        from_conv(conv, rank=0.5, decompose_weights=True, factorization="tucker"),
        from_conv(conv, rank=0.5, factorization="cp", implementation="mobilenet"),
        from_conv(conv, rank=0.5, factorization="tucker", implementation="factorized"),
    ]
    modes = {"in_tensorized_features": (4, 4), "out_tensorized_features": (2, 5)}
    linears = [
        from_linear(linear, auto_tensorize=False, rank=0.5, **modes),
        from_linear(linear, auto_tensorize=True, n_tensorized_modes=2, rank=0.5),
        tltorch.FactorizedLinear(factorization="tucker", rank=0.5, **modes),
        tltorch.FactorizedLinear(rank=0.5, implementation="reconstructed", **modes),
    ]
    embeddings = [
        tltorch.FactorizedEmbedding(1000, 64, n_tensorized_modes=3, rank=0.4),
        tltorch.FactorizedEmbedding.from_embedding(table, factorization="blocktt", rank=0.4),
    ]
    dropped, penalized = (tltorch.TRL((10, 10), (10,), rank="same") for _ in range(2))
    tltorch.tensor_dropout(dropped.weight, p=0.5)
    tltorch.tensor_lasso("cp", penalty=0.01).apply(penalized.weight)
    return [
        *((layer, torch.randn(2, 16, 24, 24)) for layer in convs),
        *((layer, torch.randn(4, 16)) for layer in linears),
        *((layer, torch.randint(1000, (2, 5))) for layer in embeddings),
        *((layer, torch.randn(2, 10, 10)) for layer in (dropped, penalized)),
        (tltorch.TRL((4, 5), (6, 2), rank="same"), torch.randn(2, 4, 5)),
    ]


def torchtt_layers():
    shapes = [
        ([16, 16, 16, 16], [8, 8, 8, 8], [1, 3, 3, 3, 1]),
        ([8, 8, 8, 8], [4, 4, 4, 4], [1, 2, 2, 2, 1]),
        ([4, 4, 4, 4], [2, 4, 2, 4], [1, 2, 2, 2, 1]),
        ([1, 7, 4, 7, 4], [8, 10, 10, 10, 10], [1, 4, 2, 2, 2, 1]),
        ([8, 10, 10, 10, 10], [8, 3, 3, 3, 3], [1, 2, 2, 2, 2, 1]),
    ]
    return [(LinearLayerTT(*shape), torch.randn(shape[0])) for shape in shapes]


def test_each_is_recognised_and_exact(tmp_path):
    layers, inputs = zip(*tensorly_torch_layers(), *torchtt_layers(), strict=True)
    model = randomized(Parallel(layers))
    bundle = pocketrank.export(model, inputs, tmp_path, baseline=False, tune=False)
    assert len(bundle.manifest.layers) == len(layers)
    assert_matches(bundle, model, inputs)
