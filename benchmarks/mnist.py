"""Sparse variational dropout and structured Bayesian pruning on MNIST, beside their papers.

python benchmarks/mnist.py mnist.npz lenet300-vd|lenet5-vd|lenet5-sbp [--holdout]

The file holds x_train, y_train, x_test and y_test. With --holdout, 10,000 training images stand in
for the test set; settings are chosen that way. --trained FILE measures a saved model again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
import torch.nn.functional as F
import typer
from torch import Tensor, nn

import pocketbench
import pocketrank
from pocketbench.engines import engine_class
from pocketrank.backends import BACKENDS, processes
from pocketrank.nn import SBPGate, kl_divergence, kl_warmup, to_sparse_vd

Data = tuple[Tensor, Tensor]
BATCH = 200
HOLDOUT = 10_000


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
    for place, features, kl_weight in ((9, 500, 1), (7, 800, 1), (6, 50, 25), (3, 20, 150)):
        layers.insert(place, SBPGate(features, kl_weight=kl_weight))
    return nn.Sequential(*layers)


@dataclass(frozen=True)
class Recipe:
    paper: str
    build: Callable[[], nn.Sequential]
    make_variational: Callable[[nn.Sequential], nn.Sequential]
    dense_epochs: int
    epochs: int
    kl_scale: float


RECIPES = {
    "lenet300-vd": Recipe("1.92% error, 68x fewer weights", lenet300, to_sparse_vd, 10, 60, 1),
    "lenet5-vd": Recipe("0.75% error, 280x fewer weights", lenet5, to_sparse_vd, 4, 30, 1),
    "lenet5-sbp": Recipe(
        "0.86% error, 10.5x fewer FLOPs, 5.4x faster", lenet5, with_gates, 4, 20, 1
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


def train(model: nn.Module, data: Data, epochs: int, kl_scale: float, watch: Data | None) -> None:
    images, labels = data
    # The noise's parameters have much further to travel than the weights.
    groups = [
        {"params": [p for n, p in model.named_parameters() if n.endswith(names)], "lr": rate}
        for names, rate in ((("weight", "bias"), 1.5e-3), (("sigma2", "sigma", "mu"), 1e-2))
    ]
    optimizer = torch.optim.Adam(groups, fused=True)
    steps = epochs * (len(labels) // BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)

    @torch.compile
    def loss(x: Tensor, y: Tensor, kl_weight: Tensor) -> Tensor:
        return F.cross_entropy(model(x), y) + kl_weight * kl_divergence(model)

    for epoch in range(epochs):
        model.train()
        for batch in torch.randperm(len(labels)).split(BATCH):
            warmup = kl_warmup(schedule.last_epoch / steps, delay=0, ramp=0.1)
            optimizer.zero_grad()
            loss(
                images[batch], labels[batch], torch.tensor(kl_scale * warmup / len(labels))
            ).backward()
            optimizer.step()
            schedule.step()
        if watch and epoch % 5 == 4:
            with torch.no_grad():
                error = (model.eval()(watch[0]).argmax(1) != watch[1]).float().mean()
            kept = [int(layer.mask.sum()) for layer in model.modules() if hasattr(layer, "mask")]
            print(f"epoch {epoch + 1}: {error:.2%} error, keeps {kept}", flush=True)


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
    for comparison in pocketbench.run(bundle)["comparisons"]:
        if speedup := comparison["speedup"]:
            print(
                f"{comparison['format']}: {speedup['ratio']:.2f}x faster on {comparison['device']}"
            )


def main(
    data: Path,
    network: str,
    holdout: bool = False,
    epochs: int | None = None,
    kl_scale: float | None = None,
    trained: Path | None = None,
    out: Path = Path("build/mnist"),
) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # Pruned weights decay into the slow range.
    recipe = RECIPES[network]
    recipe = replace(recipe, epochs=epochs or recipe.epochs, kl_scale=kl_scale or recipe.kl_scale)
    training, test = load(data, holdout)
    started, model = perf_counter(), recipe.build().to(memory_format=torch.channels_last)
    if trained:
        model = recipe.make_variational(model)
        model.load_state_dict(torch.load(trained))
    else:
        train(model, training, recipe.dense_epochs, 0, None)
        model = recipe.make_variational(model)
        train(model, training, recipe.epochs, recipe.kl_scale, test if holdout else None)
        out.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), out / f"{network}.pt")
        print(f"Trained in {perf_counter() - started:.0f} s, and saved in {out}.")
    print(f"The paper's {network}: {recipe.paper}.")
    report(model, test, out / network)


if __name__ == "__main__":
    typer.run(main)
