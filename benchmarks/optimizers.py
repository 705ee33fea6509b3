"""Compares the distillation's own optimizer with libraries', on a ResNet-18 with CP convs.

pip install pytorch-optimizer
python benchmarks/optimizers.py photos/

Each gets the same layers, batches and schedule. It prints the divergence from the dense model on
photos that were set aside, and lower is better.
"""

from functools import partial
from pathlib import Path
from time import process_time
from unittest.mock import patch

import torch
import typer
from pytorch_optimizer import SOAP

from pocketrank.compression.fit import distillation
from pocketrank.compression.fit.in_order import fit_in_order
from pocketrank.compression.measure.sensitivity import measure_sensitivity
from pocketrank.compression.methods import Form
from pocketrank.compression.model_graph import ModelGraph
from pocketrank.data.dataset import batches_of
from pocketrank.data.reader import read_data
from pocketrank.models.source import load_source

SIDE, FITTED, SET_ASIDE = 112, 512, 128
RIVALS = {
    "Adam": torch.optim.Adam,
    "SOAP": partial(SOAP, weight_decay=0, max_precondition_dim=1200),
}


class Rival:
    """A library's optimizer behind the interface that distillation uses."""

    is_ready = True

    def __init__(self, kind, rate, parameters):
        self.optimizer, self.rate, self.steps = kind(parameters, lr=rate), rate, 0

    def digest(self, half):
        self.steps += 1

    def move(self, length):
        self.optimizer.param_groups[0]["lr"] = self.rate * length
        self.optimizer.step()
        self.optimizer.zero_grad()


@torch.no_grad()
def main(photos: Path, steps: int = 100, rates: str = "4e-6,2e-5,1e-4") -> None:
    model = load_source("timm:resnet18.a1_in1k").model.eval()
    data = read_data(photos, model, (torch.zeros(1, 3, SIDE, SIDE),), most=FITTED + SET_ASIDE)
    (images,) = data.sample(FITTED + SET_ASIDE)
    fitted, aside = (images[:FITTED],), batches_of((images[FITTED:],), 16)
    batches = batches_of(fitted, 16)
    graph = ModelGraph(model, batches[0])
    convs = {name: conv for name, conv in graph.dense.items() if conv.weight.shape[2:] == (3, 3)}
    forms = {name: Form("cp", conv.out_channels) for name, conv in convs.items()}
    sensitivity = measure_sensitivity(graph, batches, lambda: None)
    layers = dict(fit_in_order(graph, batches, sensitivity, forms, {}, quick=True))

    def report(title: str) -> None:
        began = process_time()
        for _, trained in distillation.distil(graph, layers, fitted, steps, 1e9, are_photos=True):  # noqa: B007
            pass
        seconds, left = (
            process_time() - began,
            distillation.held_out_divergence(graph, trained, aside),
        )
        print(f"{title}: {left:.4f} after {seconds:.0f} s", flush=True)

    print(f"before: {distillation.held_out_divergence(graph, layers, aside):.4f}")
    report("pocketrank")
    for name, kind in RIVALS.items():
        for rate in map(float, rates.split(",")):
            changes = {"Optimizer": partial(Rival, kind, rate), "_unit_length": lambda *_: 1.0}
            with patch.multiple(distillation, _STEP=1.0, **changes):
                report(f"{name} at {rate:g}")


if __name__ == "__main__":
    typer.run(main)
