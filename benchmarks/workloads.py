"""The models that the speed benchmark runs: six fixed ones, and as many as asked drawn by seed."""

import random
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tltorch
import torch
import torchtt
from torch import nn

Modes = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    description: str
    build: Callable[[], nn.Module]
    input_shape: Modes


def _with_random_weights(model: nn.Module) -> nn.Module:
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    return model.eval()


def tt_linear(in_modes: Modes, out_modes: Modes, rank: int, rows: int) -> Workload:
    ranks = [1, *[rank] * (len(in_modes) - 1), 1]
    layer = partial(torchtt.nn.LinearLayerTT, list(in_modes), list(out_modes), ranks)
    description = f"torchTT {in_modes} to {out_modes}, rank {rank}, {rows} rows"
    return Workload(description, lambda: _with_random_weights(layer()), (rows, *in_modes))


def conv(
    family: str, inputs: int, outputs: int, kernel: int, size: int, rank: float, stride: int = 1
) -> Workload:
    options = {"order": 2, "padding": kernel // 2, "stride": stride, "bias": True}
    layer = partial(
        tltorch.FactorizedConv, inputs, outputs, kernel, factorization=family, rank=rank, **options
    )
    description = (
        f"tltorch {family} conv {inputs} to {outputs}, {kernel}x{kernel}, stride {stride}, "
        f"{size}x{size}, rank {rank}"
    )
    return Workload(description, lambda: _with_random_weights(layer()), (1, inputs, size, size))


def _resnet18() -> nn.Module:
    return runpy.run_path(str(Path(__file__).parents[1] / "examples/resnet18_cp.py"))["build"]()


FIXED = {
    "T1": tt_linear((16, 16, 16, 16), (8, 8, 8, 8), 3, 1),
    "T2": tt_linear((8, 20, 20, 18), (16, 4, 4, 4), 4, 1),
    "T3": tt_linear((2, 7, 8, 8, 7, 4), (4, 4, 4, 4, 4, 4), 4, 1),
    "T4": tt_linear((8, 8, 12), (12, 16, 16), 16, 128),
    "C1": conv("cp", 128, 128, 3, 28, 141),
    "C2": Workload("ResNet-18, every 3x3 conv CP at rank 0.25", _resnet18, (1, 3, 224, 224)),
}


def _drawn_tt(draw: random.Random) -> Workload:
    while True:
        cores = draw.randint(2, 4)
        in_modes, out_modes = (tuple(draw.randint(3, 24) for _ in range(cores)) for _ in "io")
        if 2**16 <= torch.Size(in_modes + out_modes).numel() <= 2**24:
            return tt_linear(in_modes, out_modes, draw.randint(2, 20), draw.choice([1, 1, 8, 64]))


def _drawn_conv(draw: random.Random) -> Workload:
    family, share = draw.choice(["cp", "tucker", "tt"]), draw.choice([0.1, 0.2, 0.3, 0.5])
    inputs, outputs = 8 * draw.randint(3, 32), 8 * draw.randint(3, 32)
    kernel, size, stride = draw.choice([3, 3, 5]), draw.randint(7, 56), draw.choice([1, 1, 2])
    return conv(family, inputs, outputs, kernel, size, share, stride)


def drawn(seed: int, count: int) -> dict[str, Workload]:
    draw = random.Random(seed)
    return {f"R{seed}.{n}": (_drawn_conv if n % 2 else _drawn_tt)(draw) for n in range(count)}
