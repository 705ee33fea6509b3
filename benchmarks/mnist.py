"""Sparse variational dropout and structured Bayesian pruning on MNIST, beside their papers.

python benchmarks/mnist.py mnist.npz lenet300-vd|lenet5-vd|lenet5-sbp [--holdout]

The file holds x_train, y_train, x_test and y_test. With --holdout, 10,000 training images stand in
for the test set; settings are chosen that way. --no-measure only trains, and --trained FILE
only measures.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
import typer
from torch import nn

import pocketbench
import pocketrank
from mnist_training import Data, WeightedOp, narrowed, train
from pocketbench.engines import engine_class
from pocketrank.backends import BACKENDS, processes
from pocketrank.nn import SBPGate, to_sparse_vd

HOLDOUT = 10_000
TIMED_BATCH, RUNTIMES = 100, "executorch,litert,onnx"


def lenet300() -> nn.Sequential:
    hidden = [nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(100, 10))


def lenet5() -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)),
    )


def with_gates(model: nn.Sequential) -> nn.Sequential:
    """As in the paper, a gate's KL term grows with the FLOPs that its features cost."""
    layers = list(model)
    for place, features, kl_weight in ((9, 500, 8), (7, 800, 2), (6, 50, 20), (3, 20, 100)):
        layers.insert(place, SBPGate(features, kl_weight=kl_weight))
    return nn.Sequential(*layers)


@dataclass(frozen=True)
class Recipe:
    """The first stage trains the dense network."""

    paper: str
    build: Callable[[], nn.Sequential]
    make_variational: Callable[[nn.Sequential], nn.Sequential]
    stages: Sequence[WeightedOp]


RECIPES = {
    "lenet300-vd": Recipe(
        "1.92% error, 68x fewer weights",
        lenet300,
        to_sparse_vd,
        [
            WeightedOp(5, rate=1.5e-3),
            WeightedOp(40, kl=1.3, rate=1.5e-3, warmup=0.15),
            WeightedOp(120, kl=2.1, rate=1.5e-3),
            WeightedOp(10),
        ],
    ),
    "lenet5-vd": Recipe(
        "0.75% error, 280x fewer weights",
        lenet5,
        to_sparse_vd,
        [
            WeightedOp(1, rate=2e-3, batch=100, shifted_share=0),
            WeightedOp(
                30, kl=1.7, rate=2e-3, noise_rate=1e-2, warmup=0.1, batch=100, shifted_share=0
            ),
            WeightedOp(90, kl=2.85, rate=2e-3, batch=100),
            WeightedOp(40, rate=3e-3),
        ],
    ),
    "lenet5-sbp": Recipe(
        "0.86% error, 10.5x fewer FLOPs, 5.4x faster on a CPU",
        lenet5,
        with_gates,
        [
            WeightedOp(2, rate=1.5e-3),
            WeightedOp(12, kl=3, rate=1.5e-3, noise_rate=1e-2, warmup=0.1),
            WeightedOp(40, rate=3e-3),
        ],
    ),
}


def load(path: Path, holdout: bool) -> tuple[Data, Data]:
    arrays = np.load(path)

    def split(name: str) -> Data:
        images = torch.from_numpy(arrays[f"x_{name}"]).reshape(-1, 1, 28, 28) / 255
        return images, torch.from_numpy(arrays[f"y_{name}"]).long()

    images, labels = split("train")
    if not holdout:
        return (images, labels), split("test")
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    kept, held = order[:-HOLDOUT], order[-HOLDOUT:]
    return (images[kept], labels[kept]), (images[held], labels[held])


def trained_model(recipe: Recipe, training: Data, watch: Data | None) -> nn.Sequential:
    model = recipe.build().to(memory_format=torch.channels_last)
    train(model, training, recipe.stages[0], watch)
    model = recipe.make_variational(model)
    train(model, training, recipe.stages[1], watch)
    for number, stage in enumerate(recipe.stages[2:]):
        torch.manual_seed(number)
        with narrowed(model) as small:
            train(small, training, stage, watch)
    return model


def report(model: nn.Module, test: Data, out: Path) -> None:
    bundle = pocketrank.export(model, (test[0][:1],), out)
    engine = engine_class("litert")(bundle.file("litert"), 1)
    answers = [np.argmax(engine.bind([image[None]])()[0]) for image in test[0].numpy()]
    error = np.mean(answers != test[1].numpy())
    margin = 1.96 * (error * (1 - error) / len(answers)) ** 0.5
    print(f"error of model.tflite: {error:.2%} (95% interval: plus or minus {margin:.2%})")
    pruning, backend = bundle.manifest.pruning, BACKENDS["onnx"]
    print(f"{pruning.weights_before / pruning.nonzero_weights:.0f}x fewer weights: {pruning}")
    ours, theirs = (
        sum(op.work for op in contents.ops if op.inner)
        for role in ("model", "dense")
        for contents in [
            processes.in_process(
                processes.new_log(), backend, backend.read, bundle.file("onnx", role)
            )
        ]
    )
    print(f"{theirs / ours:.1f}x fewer FLOPs")
    for file in bundle.manifest.files:
        print(f"{file.path}: {file.bytes:,} bytes, {file.zipped_bytes:,} zipped")
    batched = pocketrank.export(
        model, (test[0][:TIMED_BATCH],), out.with_name(f"{out.name}-batch"), RUNTIMES
    )
    for size, timed in ((1, bundle), (TIMED_BATCH, batched)):
        for comparison in pocketbench.run(timed)["comparisons"]:
            if speedup := comparison["speedup"]:
                print(
                    f"batch of {size}, {comparison['format']}: {speedup['ratio']:.2f}x faster "
                    f"({speedup['low']:.2f} to {speedup['high']:.2f}), "
                    f"{comparison['model']['median_us']:.1f} µs on {comparison['device']}",
                    *comparison["warnings"],
                )


def main(
    data: Path,
    network: str,
    holdout: bool = False,
    trained: Path | None = None,
    measure: bool = True,
    out: Path = Path("build/mnist"),
) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # Pruned weights decay into the slow range.
    recipe, started = RECIPES[network], perf_counter()
    training, test = load(data, holdout)
    if trained:
        model = recipe.make_variational(recipe.build())
        model.load_state_dict(torch.load(trained))
    else:
        model = trained_model(recipe, training, test if holdout else None)
        out.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), out / f"{network}.pt")
        print(f"Trained in {perf_counter() - started:.0f} s, and saved in {out}.")
    if measure:
        print(f"The paper's {network}: {recipe.paper}.")
        report(model, test, out / network)


if __name__ == "__main__":
    typer.run(main)
