"""The operations and layers that `sweep.py` builds its models from.

A function takes a tensor. A layer's builder takes the shape of its input. Images are
(batch, channels, height, width) and sequences (batch, time, features), with an even last axis.
"""

import torch
from torch import nn
from torch.nn import functional as F

from pocketrank import nn as factorized


def steps(x, axis=-1):
    return torch.arange(x.shape[axis], dtype=x.dtype)


def rotary(x):
    angles = steps(x, 1)[:, None] / 100 ** (steps(x) / x.shape[-1])
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def assigned(x):
    y = x.clone()
    y[..., 1:3] = 0.5
    y[..., 0] += x[..., -1]
    return y


def causal(x):
    return torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril()


def attend(x, **options):
    heads = x.unflatten(-1, (2, -1)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads, **options).transpose(1, 2).flatten(2)


def warped(x, **options):
    turn = torch.tensor([[[0.9, 0.3, 0.1], [-0.2, 1.1, 0.0]]], dtype=x.dtype)
    grid = F.affine_grid(turn, [1, *x.shape[1:]], align_corners=False)
    return F.grid_sample(x, grid.expand(x.shape[0], -1, -1, -1), align_corners=False, **options)


ANY_SHAPE = {
    **{
        name: getattr(F, name)
        for name in (
            *("relu", "relu6", "gelu", "silu", "mish", "elu", "selu", "celu", "leaky_relu"),
            *("hardswish", "hardsigmoid", "hardtanh", "softplus", "softsign", "logsigmoid"),
            *("tanhshrink", "softshrink", "hardshrink"),
        )
    },
    **{
        name: getattr(torch, name)
        for name in (
            *("sigmoid", "tanh", "abs", "sign", "square", "erf", "erfc", "sin", "cos", "atan"),
            *("asinh", "sinc", "floor", "ceil", "round", "trunc", "frac", "nan_to_num"),
        )
    },
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "softplus_beta": lambda x: F.softplus(x, beta=3, threshold=5),
    "elu_alpha": lambda x: F.elu(x, 0.3),
    "threshold": lambda x: F.threshold(x, 0.1, -2.0),
    "log_of_sigmoid": lambda x: x.sigmoid().log(),
    "logaddexp": lambda x: torch.logaddexp(x, x.flip(-1)),
    "logsumexp": lambda x: x - x.logsumexp(-1, keepdim=True),
    "logcumsumexp": lambda x: x.logcumsumexp(-1),
    "logit": lambda x: torch.logit(x.clamp(0, 1), eps=1e-3),
    "log_epsilon": lambda x: (x * x + 1e-8).log(),
    "log10": lambda x: (x * x).clamp_min(1e-10).log10(),
    "log2": lambda x: (x.abs() + 0.5).log2(),
    "log1p": lambda x: x.abs().log1p(),
    "expm1": lambda x: x.clamp(max=5).expm1(),
    "exp": lambda x: (-x * x).exp(),
    "exp2": lambda x: 2 ** x.clamp(-8, 8),
    "sinh_cosh": lambda x: x.clamp(-5, 5).sinh() + x.clamp(-3, 3).cosh(),
    "asin_acos": lambda x: x.clamp(-0.9, 0.9).asin() * x.clamp(-0.8, 0.8).acos(),
    "atanh": lambda x: x.clamp(-0.9, 0.9).atanh(),
    "tan": lambda x: x.clamp(-1, 1).tan(),
    "atan2": lambda x: torch.atan2(x, x.flip(-1)),
    "hypot": lambda x: torch.hypot(x, x.flip(-1)),
    "xlogy": lambda x: torch.xlogy(x.relu(), x.relu()),
    "copysign": lambda x: torch.copysign(x.abs().sqrt(), x.flip(-1) + 0.1),
    "sqrt": lambda x: (x.abs() + 1e-12).sqrt(),
    "rsqrt": lambda x: x * (x * x + 1e-9).rsqrt(),
    "reciprocal": lambda x: (x.abs() + 0.1).reciprocal(),
    "cube": lambda x: x.clamp(-20, 20) ** 3,
    "power": lambda x: x.abs() ** 0.3,
    "tensor_power": lambda x: (x.abs() + 1) ** x.tanh(),
    "nearly_one": lambda x: (x * 1.000009 + 9e-9).clamp(-1e3, 1e3),
    "unit_length": lambda x: x / (x.norm(dim=-1, keepdim=True) + 1e-8),
    "normalize": lambda x: F.normalize(x, dim=1),
    "normalize_l1": lambda x: F.normalize(x, p=1, dim=-1),
    "max_norm": lambda x: x / (1 + torch.linalg.vector_norm(x, torch.inf, -1, keepdim=True)),
    "cosine": lambda x: x * F.cosine_similarity(x, x.flip(-1), -1)[..., None],
    "written_rms": lambda x: x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt(),
    "standardize": lambda x: (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-5),
    "variance": lambda x: x / (1 + x.var(1, correction=0, keepdim=True)),
    "var_mean": lambda x: x + sum(torch.var_mean(x.tanh(), -1, keepdim=True)),
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "softmin": lambda x: F.softmin(x, -1),
    "modulo": lambda x: (6.2832 * (x % 1)).sin(),
    "negative_modulo": lambda x: x % -1.5,
    "fmod": lambda x: x.fmod(0.75),
    "floor_divide": lambda x: x // 0.7,
    "divide_trunc": lambda x: x.div(0.7, rounding_mode="trunc"),
    "round_decimals": lambda x: x.round(decimals=1),
    "round_halves": lambda x: ((2 * x).floor() / 2).round(),
    "through_integers": lambda x: (3 * x).long().to(x.dtype),
    "integer_modulo": lambda x: ((5 * x).long() % 3 + (5 * x).long() // 4).to(x.dtype),
    "integer_trunc": lambda x: (
        (5 * x).int().div(-3, rounding_mode="trunc") + (5 * x).int().fmod(3) + x
    ),
    "integer_ratio": lambda x: x + (5 * x).long() / 2,
    "logic": lambda x: x * (((x > 0) & (x < 1)) | ~(x >= -1) ^ (x == 0)),
    "any_all": lambda x: x + (x > 1).any(-1, keepdim=True) + (x > -1).all(1, keepdim=True),
    "count": lambda x: x / (1 + (x > 0).sum(-1, keepdim=True)),
    "where": lambda x: torch.where(x > 0, x.sqrt(), 0.1 * x),
    "masked_softmax": lambda x: x.masked_fill(steps(x) == 1, -torch.inf).softmax(-1),
    "is_finite": lambda x: torch.where((1 / x).isfinite(), x, 2.0) + x.isnan(),
    "clamp_tensors": lambda x: x.clamp(-x.flip(-1).abs(), x.flip(1).abs()),
    "maximum": lambda x: torch.maximum(x, x.flip(1)) - torch.minimum(x, x.flip(-1)),
    "lerp": lambda x: torch.lerp(x, x.flip(-1), 0.3),
    "addcmul": lambda x: torch.addcmul(x, x.tanh(), x.flip(-1), value=0.5),
    "add_alpha": lambda x: torch.add(x, x.flip(-1), alpha=2).sub(x.flip(1), alpha=0.5),
    "rsub": lambda x: 1 - 2 / (2 + x.abs()),
    "amax": lambda x: x - x.amax(-1, keepdim=True) + x.amin(1, keepdim=True),
    "max_dim": lambda x: x - x.max(1, keepdim=True).values,
    "median": lambda x: x - x.median(-1, keepdim=True).values,
    "product": lambda x: x + x.tanh().prod(-1, keepdim=True),
    "cumsum": lambda x: x.cumsum(1),
    "cumprod": lambda x: x.sigmoid().cumprod(-1),
    "cummax": lambda x: x.cummax(-1).values,
    "diff": lambda x: x.diff(dim=-1, prepend=x[..., :1]),
    "sort": lambda x: x.sort(-1, descending=True).values,
    "top_values": lambda x: x - x.topk(2, -1).values[..., 1:],
    "bottom_values": lambda x: x - x.topk(2, 1, largest=False).values[:, 1:],
    "gather_best": lambda x: x - x.gather(-1, x.argmin(-1, keepdim=True)),
    "one_hot": lambda x: x * F.one_hot(x.argmax(-1), x.shape[-1]),
    "scatter": lambda x: x.scatter(-1, x.argmax(-1, keepdim=True), 0.0),
    "scatter_add": lambda x: x.scatter_add(-1, (steps(x).long() // 2).expand_as(x), x),
    "index": lambda x: x[..., [-1, *range(x.shape[-1] - 1)]],
    "index_select": lambda x: x.index_select(1, steps(x, 1).long().flip(0)),
    "index_add": lambda x: x.index_add(-1, torch.tensor([0, 2, 0]), x[..., :3]),
    "bucketize": lambda x: x + torch.bucketize(x, torch.tensor([-1, 0, 0.5], dtype=x.dtype)),
    "assigned": assigned,
    "roll": lambda x: x.roll((1, -2), (1, -1)),
    "triangle": lambda x: x.triu(1) - x.tril(-1),
    "strided": lambda x: torch.stack([x[..., 1::2], x[..., ::2]], -1).flatten(-2),
    "interleave": lambda x: x[..., ::2].repeat_interleave(2, -1),
    "repeat": lambda x: x[..., : x.shape[-1] // 2].tile(2),
    "split": lambda x: torch.cat(x.split([1, x.shape[-1] - 1], -1)[::-1], -1),
    "unbind": lambda x: torch.stack(x.unbind(-1)[::-1], -1),
    "glu": lambda x: F.glu(torch.cat([x, x.flip(-1)], -1)),
    "pad_value": lambda x: F.pad(x, (2, 0), value=1.5),
    "pad_negative": lambda x: F.pad(x, (-1, 1)),
    "windows": lambda x: F.pad(x, (1, 1)).unfold(-1, 3, 1).mean(-1),
    "through_fp16": lambda x: x.clamp(-99, 99).half().to(x.dtype),
}

ON_SEQUENCES = {
    "attention": attend,
    "causal_attention": lambda x: attend(x, is_causal=True, scale=0.3),
    "strict_attention": lambda x: attend(x, attn_mask=causal(x).tril(-1)),
    "gated_attention": lambda x: attend(x, attn_mask=(x[..., 0] > 0)[:, None, None]),
    "written_attention": lambda x: (x @ x.mT).masked_fill(~causal(x), -1e9).softmax(-1) @ x,
    "einsum": lambda x: torch.einsum("btc,bsc,bsd->btd", x.tanh(), x.tanh(), x) / 8,
    "baddbmm": lambda x: torch.baddbmm(x, (x @ x.mT).tanh(), x, beta=0.5, alpha=0.2),
    "diagonal": lambda x: x * (x @ x.mT).diagonal(dim1=1, dim2=2).tanh()[..., None],
    "distances": lambda x: (-torch.cdist(x, x + 1)).softmax(-1) @ x,
    "rotary": rotary,
    "linear_resize": lambda x: F.interpolate(x, 10, mode="linear"),
    "max_pool1d": lambda x: F.max_pool1d(x, 3, 1, 1),
    "avg_pool1d": lambda x: F.avg_pool1d(x, 3, 1, 1, count_include_pad=False),
    "adaptive_pool1d": lambda x: F.adaptive_avg_pool1d(x, 6),
    "reflect1d": lambda x: F.pad(x, (1, 3), "reflect"),
    "replicate1d": lambda x: F.pad(x, (2, 0), "replicate"),
}

ON_IMAGES = {
    **{
        f"{mode}_{name}": lambda x, mode=mode, how=how: F.interpolate(x, mode=mode, **how)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        for name, how in {"to_size": {"size": (7, 10)}, "doubled": {"scale_factor": 2}}.items()
    },
    "bilinear_corners": lambda x: F.interpolate(x, (9, 14), mode="bilinear", align_corners=True),
    "bilinear_fraction": lambda x: F.interpolate(x, scale_factor=(1.3, 1), mode="bilinear"),
    "nearest_fraction": lambda x: F.interpolate(x, scale_factor=(1.3, 1)),
    "antialias": lambda x: F.interpolate(x, (5, 6), mode="bilinear", antialias=True),
    "bicubic_antialias": lambda x: F.interpolate(x, (5, 6), mode="bicubic", antialias=True),
    "max_pool": lambda x: F.max_pool2d(x, 3, (2, 1), 1),
    "max_pool_ceil": lambda x: F.max_pool2d(x, (2, 1), ceil_mode=True),
    "max_pool_dilated": lambda x: F.max_pool2d(x, 3, 1, 1, dilation=(1, 2)),
    "avg_pool": lambda x: F.avg_pool2d(x, 3, 1, 1),
    "avg_pool_inside": lambda x: F.avg_pool2d(x, 3, (2, 1), 1, count_include_pad=False),
    "avg_pool_ceil": lambda x: F.avg_pool2d(x, 3, (2, 1), 1, ceil_mode=True),
    "avg_pool_divisor": lambda x: F.avg_pool2d(x, 3, 1, 1, divisor_override=4),
    "adaptive_avg": lambda x: F.adaptive_avg_pool2d(x, (5, 6)),
    "adaptive_max": lambda x: F.adaptive_max_pool2d(x, (5, 6)),
    "lp_pool": lambda x: F.lp_pool2d(x, 2, (2, 1)),
    "squeeze_excite": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    "response_norm": lambda x: F.local_response_norm(x, 3, 0.1),
    "pixel_shuffle": lambda x: F.pixel_shuffle(torch.cat([x, -x, x, 2 * x], 1), 2),
    "pixel_unshuffle": lambda x: F.pixel_unshuffle(torch.cat([x, x], 2).tile(2), 2),
    "channel_shuffle": lambda x: F.channel_shuffle(torch.cat([x, -x], 1), 2),
    "unfold_fold": lambda x: F.fold(F.unfold(x, 3, padding=1), x.shape[2:], 3, padding=1) / 9,
    "grid_sample": warped,
    "grid_sample_border": lambda x: warped(x, padding_mode="border"),
    "rot90": lambda x: x.rot90(2, (2, 3)),
    **{
        f"pad_{mode}": lambda x, mode=mode: F.pad(x, (1, 1, 0, 2), mode)
        for mode in ("reflect", "replicate", "circular")
    },
}


class Applied(nn.Module):
    """`function(x, *layers)` as a module."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def first_output(layer):
    return Applied(lambda x, layer: layer(x)[0], layer)


def over_time(layer):
    return Applied(lambda x, layer: layer(x.mT).mT, layer)


def encoder_layer(width, **options):
    return nn.TransformerEncoderLayer(width, 2, 16, batch_first=True, **options)


LAYERS_ON_ANY_SHAPE = {
    "linear": lambda shape: nn.Linear(shape[-1], 8),
    "tt_linear": lambda shape: factorized.TTLinear((2, shape[-1] // 2), (3, 4), ranks=2),
    "low_rank": lambda shape: factorized.LowRankLinear(shape[-1], 10, 3),
    "weight_norm": lambda shape: nn.utils.parametrizations.weight_norm(nn.Linear(shape[-1], 6)),
    "bilinear": lambda shape: Applied(
        lambda x, layer: layer(x.tanh(), x), nn.Bilinear(shape[-1], shape[-1], 6)
    ),
    "layer_norm": lambda shape: nn.LayerNorm(shape[-1]),
    "wide_layer_norm": lambda shape: nn.LayerNorm(shape[1:], eps=1e-12, bias=False),
    "rms_norm": lambda shape: nn.RMSNorm(shape[-1]),
    "group_norm": lambda shape: nn.GroupNorm(2 - shape[1] % 2, shape[1]),
    "prelu": lambda shape: nn.PReLU(shape[1]),
}

LAYERS_ON_SEQUENCES = {
    "lstm": lambda shape: first_output(nn.LSTM(shape[-1], 6, batch_first=True)),
    "deep_lstm": lambda shape: first_output(
        nn.LSTM(shape[-1], 4, 2, batch_first=True, bidirectional=True)
    ),
    "projected_lstm": lambda shape: first_output(
        nn.LSTM(shape[-1], 8, batch_first=True, proj_size=4)
    ),
    "gru": lambda shape: first_output(nn.GRU(shape[-1], 6, batch_first=True, bias=False)),
    "rnn": lambda shape: first_output(nn.RNN(shape[-1], 6, nonlinearity="relu", batch_first=True)),
    "gru_cell": lambda shape: Applied(
        lambda x, cell: x + cell(x[:, 0], x[:, 1].tanh())[:, None], nn.GRUCell(shape[-1], shape[-1])
    ),
    "encoder": lambda shape: encoder_layer(shape[-1], norm_first=True, activation="gelu"),
    "multihead": lambda shape: Applied(
        lambda x, layer: layer(x, x, x, attn_mask=~causal(x))[0],
        nn.MultiheadAttention(shape[-1], 2, batch_first=True),
    ),
    "conv1d": lambda shape: over_time(nn.Conv1d(shape[-1], 6, 3, padding=2, dilation=2)),
    "same_conv1d": lambda shape: over_time(nn.Conv1d(shape[-1], 8, 4, padding="same", groups=2)),
    "transposed1d": lambda shape: over_time(nn.ConvTranspose1d(shape[-1], 6, 3, 2, 1, 1)),
    "batch_norm1d": lambda shape: over_time(nn.BatchNorm1d(shape[-1])),
    "instance_norm1d": lambda shape: over_time(nn.InstanceNorm1d(shape[-1], affine=True)),
}

LAYERS_ON_IMAGES = {
    "conv": lambda shape: nn.Conv2d(shape[1], 8, 3, (2, 1), 1),
    "conv_block": lambda shape: nn.Sequential(
        nn.Conv2d(shape[1], 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()
    ),
    "same_conv": lambda shape: nn.Conv2d(shape[1], 4, (2, 4), padding="same"),
    "reflect_conv": lambda shape: nn.Conv2d(shape[1], 4, 3, padding=1, padding_mode="reflect"),
    "depthwise": lambda shape: nn.Conv2d(shape[1], 2 * shape[1], 3, 1, 2, 2, groups=shape[1]),
    "transposed": lambda shape: nn.ConvTranspose2d(shape[1], 4, 3, 2, 1, output_padding=1),
    "transposed_groups": lambda shape: nn.ConvTranspose2d(
        shape[1], shape[1], 3, 1, 1, groups=shape[1], dilation=2
    ),
    "conv3d": lambda shape: Applied(
        lambda x, conv: conv(x[:, None]).flatten(1, 2), nn.Conv3d(1, 2, 3, padding=1)
    ),
    "cp_conv": lambda shape: factorized.CPConv2d(shape[1], 8, 3, rank=5, padding=1),
    "tucker_conv": lambda shape: factorized.TuckerConv2d(shape[1], 8, 3, 2, padding=1),
    "batch_norm": lambda shape: nn.BatchNorm2d(shape[1]),
    "instance_norm": lambda shape: nn.InstanceNorm2d(shape[1]),
}


def builders(functions, layers):
    return {name: lambda _, f=f: Applied(f) for name, f in functions.items()} | layers


POOLS = {
    "sequence": builders(ANY_SHAPE | ON_SEQUENCES, LAYERS_ON_ANY_SHAPE | LAYERS_ON_SEQUENCES),
    "image": builders(ANY_SHAPE | ON_IMAGES, LAYERS_ON_ANY_SHAPE | LAYERS_ON_IMAGES),
}
LAYERS = {*LAYERS_ON_ANY_SHAPE, *LAYERS_ON_SEQUENCES, *LAYERS_ON_IMAGES}
