"""Small formulas, most of which coremltools alone gets wrong or cannot convert.

Each takes floats `x` of shape (2, 4, 6, 6), ids `n` of shape (2, 6) and a mask `m` like `n`.
"""

from math import inf

import torch
from torch import nn
from torch.nn import functional as F

generator = torch.Generator().manual_seed(0)
W, B, C, K, G = (
    torch.randn(shape, generator=generator)
    for shape in [(6, 6), (6,), (4, 1, 1), (4, 4, 3, 3), (4, 2, 3, 3)]
)
attend = F.scaled_dot_product_attention


def changed(x, change):
    x = x.clone()
    change(x)
    return x


def assigned(x, index, value):
    return changed(x, lambda copy: copy.__setitem__(index, value))


INTEGERS = {
    "floor division": lambda x, n, m: n // 7 + n // -7 + n // 1,
    "rounding modes": lambda x, n, m: (
        n.div(7, rounding_mode="floor") + 3 * n.div(-7, rounding_mode="trunc")
    ),
    "remainders": lambda x, n, m: torch.stack([n % 7, n % -7, n.fmod(7), n.fmod(-7), 99 % (n | 1)]),
    "one bound": lambda x, n, m: n.clamp(min=1) + n.clamp_max(5) + n.clamp(-9, 9),
    "new tensors": lambda x, n, m: n + n.new_zeros(6) + n.new_ones(6) + torch.ones_like(n),
    "zeros with a type": lambda x, n, m: n + torch.zeros(6, dtype=torch.long),
    "counted mask": lambda x, n, m: n + m.sum(1, keepdim=True) + m.cumsum(1),
    "padded ids": lambda x, n, m: F.pad(n, (1, 2), value=2**30 + 1),
    "gathered ids": lambda x, n, m: torch.cat(
        [n.gather(1, n % 6), n[:, n[0] % 6], n[None].squeeze(0)]
    ),
    "sorted ids": lambda x, n, m: n.sort(1)[0][:, :2] + n.topk(2)[0],
    "bits": lambda x, n, m: torch.stack([n & 255, n | 9, n ^ n.flip(1), ~n, n >> 3, n % 99 << 2]),
    "mask logic": lambda x, n, m: (m & (n > 0)) | (~m ^ (n % 2 == 0)),
    "assigned ids": lambda x, n, m: assigned(assigned(n, (..., slice(-2, None)), 7), 0, n[1]),
    "chosen ids": lambda x, n, m: torch.where(m, n, -1) + n.masked_fill(m, 2),
    "truth": lambda x, n, m: torch.stack([x.any(1), x.all(1), x.long().bool()[:, 0]]),
    "one hot": lambda x, n, m: F.one_hot(n % 5, 5),
    "scattered ids": lambda x, n, m: n.scatter(1, n[:, :1] % 6, 5).scatter_add(1, n % 6, n % 9),
    "functions of ids": lambda x, n, m: (n % 9).sqrt() + (n % 9).sin() + n % 9 / 2,
    "buckets": lambda x, n, m: torch.bucketize(x, B.sort()[0]),
    "bytes": lambda x, n, m: (n % 256).to(torch.uint8) + 200,
    "moved mask": lambda x, n, m: m.roll(1, 1) | (m > m.flip(0)) & m.amax(1, True),
    "places": lambda x, n, m: (
        F.max_pool2d(x, 3, 2, 1, return_indices=True)[1]
        + F.adaptive_max_pool2d(x, 4, True)[1][..., 1:, 1:]
    ),
    "flat argmax": lambda x, n, m: x.argmax() + x.argmin(1),
}
ARITHMETIC = {
    "phase": lambda x, n, m: torch.sin(6.2832 * (x % 1)),
    "float division": lambda x, n, m: x // 1 + x // -0.3 + x.div(1, rounding_mode="trunc"),
    "float remainders": lambda x, n, m: x % -0.7 + x.fmod(1) + x.frac() + x.trunc(),
    "exact quotient": lambda x, n, m: ((n % 5 * 41).float() / 41).floor(),
    "rounding": lambda x, n, m: x.round() + x.round(decimals=1) + x.ceil(),
    "reciprocal": lambda x, n, m: 1 / (x.abs() + 1e-3),
    "tiny root": lambda x, n, m: (x * x + 1e-12).rsqrt(),
    "unit vectors": lambda x, n, m: x / (x.norm(dim=-1, keepdim=True) + 1e-8) + F.normalize(x),
    "log of zero": lambda x, n, m: x.relu().log().clamp(min=-200) + (x * x + 1e-8).log10(),
    "small values": lambda x, n, m: (x * 1e-6).log1p() + (x * 1e-6).expm1(),
    "alpha": lambda x, n, m: x.add(B, alpha=2).sub(C, alpha=3) + torch.rsub(x, 1, alpha=2),
    "alpha in place": lambda x, n, m: changed(x, lambda y: y.add_(B, alpha=2).clamp_(min=0)),
    "root of a square": lambda x, n, m: (x**2).sqrt() + 1,
    "scaled sum": lambda x, n, m: x.sum((1, 2, 3)) * 0.007,
    "log softmax": lambda x, n, m: x.log_softmax(-1),
    "running sums": lambda x, n, m: x.logcumsumexp(-1) + x.cumsum(1) + x.logsumexp(1, True),
    "products": lambda x, n, m: x.tanh().prod(-1) + x.tanh().cumprod(1)[..., 0],
    "angles": lambda x, n, m: torch.atan2(x.relu(), x.flip(-1)) + torch.atan2(x, B),
    "hyperbolic": lambda x, n, m: x.asinh() + (x.abs() + 2).acosh() + x.hypot(B),
    "tanh gelu": lambda x, n, m: F.gelu(x, approximate="tanh") - x.relu(),
    "near gelu": lambda x, n, m: x * (0.5005 * (1 + (x / 1.414).erf())),
    "activations": lambda x, n, m: F.celu(x, 2) + F.selu(x) + F.threshold(x, 0.5, 9) + F.mish(x),
    "hard activations": lambda x, n, m: F.hardswish(x) + F.hardtanh(x) + F.softshrink(x),
    "tensor bounds": lambda x, n, m: x.clamp(B, B + 1) + x.clamp(min=B),
    "not numbers": lambda x, n, m: (x.relu() / x.relu()).nan_to_num(2) + (1 / x.relu()).isinf(),
    "cosine": lambda x, n, m: F.cosine_similarity(x * 1e-6, x.flip(0) * 1e-6, -1),
    "statistics": lambda x, n, m: x.var(1) + x.std(1, correction=0) + x.median(1)[0] + x.norm(1),
    "both statistics": lambda x, n, m: sum(torch.var_mean(x, 1)) + sum(x.aminmax(dim=1)),
    "running extremes": lambda x, n, m: sum(x.cummax(1)) + sum(x.cummin(-1)),
    "whole deviation": lambda x, n, m: x.std() + x.var(False),
    "blend": lambda x, n, m: x.lerp(x.flip(1), 0.3) + F.hardshrink(x) + x.fmax(B),
    "distances": lambda x, n, m: torch.cdist(x[:, 0], x[:, 1]),
    "copies": lambda x, n, m: x.clone(),
}
MOVES = {
    "diagonals": lambda x, n, m: x.diagonal(1, -2, -1) + x[0, 0].diagonal()[1:],
    "triangles": lambda x, n, m: (x + torch.full((6, 6), -inf).triu(1)).softmax(-1) + x.tril(-1),
    "windows": lambda x, n, m: x[0].unfold(-1, 3, 2),
    "folds": lambda x, n, m: F.fold(F.unfold(x, 3, padding=1), (6, 6), 3, padding=1),
    "pads": lambda x, n, m: sum(
        F.pad(x, (1, 2, 2, 1), mode) for mode in ("constant", "reflect", "replicate", "circular")
    ),
    "shifting pad": lambda x, n, m: F.pad(x, (1, -1)),
    "deep pad": lambda x, n, m: F.pad(x, (1, 1, 1, 1, 1, 1), "reflect"),
    "mirrored slices": lambda x, n, m: torch.cat([x[..., 1:2], x, x[..., 4:5]], -1),
    "masked assignment": lambda x, n, m: assigned(x, x > 0.5, 2.0),
    "indexed assignment": lambda x, n, m: assigned(x, (slice(None), [0, 2]), x[:, 1:3]),
    "strided assignment": lambda x, n, m: assigned(x, (..., slice(1, None, 2)), n[0, :3] % 9),
    "index add": lambda x, n, m: x.index_add(2, n[0] % 6, x),
    "narrow gather": lambda x, n, m: x[0, 0].gather(1, n % 6),
    "negative narrow": lambda x, n, m: x.narrow(-1, -2, 2) + x[..., n[0, :2] % 6 - 6],
    "rolls": lambda x, n, m: x.roll(2, -1) + x.roll(-1) + x.rot90(1, (2, 3)),
    "repeats": lambda x, n, m: x.repeat_interleave(2, 1) + x.tile(2, 1, 1),
    "mixed stack": lambda x, n, m: torch.stack([x[0, 0, :2], n % 9]),
    "grids": lambda x, n, m: sum(torch.meshgrid(x[0, 0, 0], x[0, 0, 1, :3], indexing="xy")),
    "shuffles": lambda x, n, m: F.pixel_unshuffle(F.pixel_shuffle(x, 2) + 1, 3),
    "scattered values": lambda x, n, m: (
        x.masked_scatter(x > 0, x.flip(1)) + x.scatter_reduce(1, (x > 0).long(), x, "amax")
    ),
    "einsum": lambda x, n, m: torch.einsum("bcij,bdjk->bik", x, x),
}
LAYERS = {
    "boolean attention": lambda x, n, m: attend(x.tanh(), x.cos(), x, m[:, None, None]),
    "causal attention": lambda x, n, m: attend(x.tanh(), x.cos(), x, is_causal=True, scale=0.3),
    "float attention": lambda x, n, m: attend(x.tanh(), x.cos(), x, m[:, None, None].float().log()),
    "grouped attention": lambda x, n, m: attend(
        x.tanh(), x[:, :2].cos(), x[:, 2:], enable_gqa=True
    ),
    "slopes": lambda x, n, m: F.prelu(x[:, :, 0], B[:4]) + F.prelu(x, B[2:])[:, :, 1],
    "rms norm": lambda x, n, m: F.rms_norm(x, (6,), B) + F.rms_norm(x * 1e-3, (6,), eps=1e-6),
    "group norm": lambda x, n, m: F.group_norm(x, 2, B[:4], B[2:]) + F.local_response_norm(x, 2),
    "instance norm": lambda x, n, m: (
        F.instance_norm(x) + F.instance_norm(x, B[:4], B[2:].abs(), use_input_stats=False)
    ),
    "bias minus product": lambda x, n, m: B - x @ W,
    "scalar after linear": lambda x, n, m: F.linear(x, W[:1], B[:1]) + 1,
    "wider bias": lambda x, n, m: F.linear(x[0, 0], W, B) + B[None, None],
    "addmm": lambda x, n, m: torch.addmm(B, x[0, 0], W, beta=2) + x[0].baddbmm(x[0], x[1], beta=2),
    "vectors": lambda x, n, m: x @ B + B @ x + F.bilinear(x, x.tanh(), W.expand(6, 6, 6))[..., 0],
    "bags": lambda x, n, m: sum(F.embedding_bag(n % 6, W, mode=how) for how in ("mean", "max")),
    "warp": lambda x, n, m: F.affine_grid(x[:, 0, :2, :3], [x.shape[0], 4, 5, 6], False),
    "over a conv": lambda x, n, m: C / F.conv2d(x.sigmoid(), K.abs()),
    "shared shift": lambda x, n, m: (F.conv2d(x, K, padding="same") - C) * (x + C),
    "broadcast scale": lambda x, n, m: x[:, :1] * C + C,
    "grouped deconv": lambda x, n, m: F.conv_transpose2d(x, G, groups=2) * C + C,
    "output padding": lambda x, n, m: F.conv_transpose2d(x, K, B[:4], 3, (0, 1), 2),
    "no batch": lambda x, n, m: F.max_pool2d(F.conv2d(x[0], K), 2),
    "pools": lambda x, n, m: (
        F.avg_pool2d(x, 3, 2, 1, True, False)
        + F.max_pool2d(x, 3, 2, 1, ceil_mode=True)
        + F.adaptive_avg_pool2d(x, 4)
    ),
    "odd pools": lambda x, n, m: (
        F.max_pool2d(x, 2, 2, 1, 2) + F.avg_pool2d(x, 2, divisor_override=3)
    ),
    "deep pools": lambda x, n, m: F.adaptive_avg_pool3d(x, (2, 3, 3)) + F.avg_pool3d(x[None], 2),
    "resizing": lambda x, n, m: sum(
        F.interpolate(x, (9, 4), mode=mode) for mode in ("nearest", "nearest-exact", "bilinear")
    ),
    "odd factors": lambda x, n, m: (
        F.interpolate(x, scale_factor=1.7, mode="bilinear") + F.interpolate(x, scale_factor=1.7)
    ),
    "whole factors": lambda x, n, m: (
        F.interpolate(x, scale_factor=2)
        + F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
    ),
    "deep resizing": lambda x, n, m: F.interpolate(x[None], (5, 7, 3), mode="trilinear"),
    "sampling": lambda x, n, m: F.grid_sample(
        x, x[:, :2].sin().movedim(1, -1), align_corners=False
    ),
}
FORMULAS = INTEGERS | ARITHMETIC | MOVES | LAYERS


class Formulas(nn.Module):
    def __init__(self, formulas):
        super().__init__()
        self.formulas = formulas

    def forward(self, *inputs):
        return tuple(formula(*inputs) for formula in self.formulas.values())


def input_sets():
    """Ordinary, large and half silent, with ids that no float holds and all kinds of padding."""
    x, n = torch.randn(2, 4, 6, 6), torch.randint(-(2**28), 2**28, (2, 6))
    left, right, none = torch.arange(6) > 1, torch.arange(6) < 4, torch.arange(6) < 0
    return [
        (x, n, torch.stack([~none, right])),
        (x * 100, n.flip(1), torch.stack([left, right])),
        (x * (torch.arange(6) < 3)[:, None], -n, torch.stack([none, left])),
    ]
