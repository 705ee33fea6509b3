"""Times the commands at a usual size and at ten times it, each with an empty cache.

python benchmarks/scale.py [--only layers_20,layers_200]
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import torch
import typer
from torch import Tensor, nn

from footprint import footprint
from pocketrank.nn import TTLSTM, TTLinear

Built = tuple[nn.Module, tuple[Tensor]]


def stack(layers: int = 1, modes: tuple[int, ...] = (4, 8, 8, 4), rank: int = 4) -> Built:
    torch.manual_seed(0)
    blocks = [part for _ in range(layers) for part in (TTLinear(modes, modes, rank), nn.Tanh())]
    return nn.Sequential(*blocks), (torch.randn(1, blocks[0].in_features),)


def recurrent(steps: int) -> Built:
    torch.manual_seed(0)
    return TTLSTM((8, 8, 16), (4, 4, 4), 4, batch_first=True), (torch.randn(1, steps, 1024),)


def convnet() -> nn.Module:
    torch.manual_seed(0)
    convs = [nn.Conv2d(*sizes, 3, 2, 1) for sizes in ((3, 64), (64, 128), (128, 256))]
    body = [part for conv in convs for part in (conv, nn.ReLU())]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10))


MODELS = SimpleNamespace(
    layers_20=partial(stack, 20),
    layers_200=partial(stack, 200),
    cores_4=stack,
    cores_12=partial(stack, modes=(2,) * 12),
    rank_40=partial(stack, rank=40),
    steps_20=partial(recurrent, 20),
    steps_200=partial(recurrent, 200),
    dense_100_gb=partial(stack, modes=(20,) * 4),
)
SAMPLES = {"samples_1000": 1000, "samples_10000": 10_000}


def commands(name: str, folder: Path) -> list[list[str]]:
    bundle = str(folder / "bundle")
    if name in SAMPLES:
        data = folder / "images.npy"
        np.save(data, np.random.default_rng(0).random((SAMPLES[name], 3, 32, 32), np.float32))
        options = ["--calibration", str(data), "--speedup", "2", "--out", bundle]
        return [["compress", f"{__file__}:convnet", *options]]
    model = f"{__file__}:MODELS.{name}"
    return [
        ["inspect", model],
        ["export", model, "--out", bundle],
        ["bench", bundle],
        ["app", "android", bundle, "--out", str(folder / "app")],
    ]


def main(only: str = "") -> None:
    for name in only.split(",") if only else [*vars(MODELS), *SAMPLES]:
        cells = []
        with TemporaryDirectory() as folder:
            for arguments in commands(name, Path(folder)):
                used = footprint(arguments, quiet=True)
                if used.status:
                    sys.exit(f"pocketrank {' '.join(arguments)} failed with {used.status}.")
                cells.append(f"{arguments[0]} {used.seconds:.1f} s, {used.peak_bytes / 1e9:.1f} GB")
        print(f"{name}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
