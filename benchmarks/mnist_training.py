"""Trains the LeNets of `mnist.py`, in stages."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pocketrank.nn import SBPGate, kl_divergence, kl_warmup
from pocketrank.nn.sparse_vd import SparseVDLayer

Data = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class WeightedOp:
    """`kl` is in units of 1 / 50,000, so that it pulls as hard with or without the holdout.

    With no `kl` the noise is off, and only the weights that are kept are trained.
    `warmup` is the share of the stage over which the KL weight rises.
    """

    epochs: int
    kl: float = 0
    rate: float = 1e-3
    noise_rate: float = 5e-3
    warmup: float = 0
    batch: int = 200
    shifted_share: float = 0.5


def _shifted(images: Tensor, share: float) -> Tensor:
    """Moves that share of the batches by up to one pixel each way."""
    right, down = torch.randint(-1, 2, (2,)).tolist() if torch.rand(()) < share else (0, 0)
    return F.pad(images, (right, -right, down, -down))


def _living_parts(model: nn.Sequential) -> dict[str, tuple[Tensor, ...]]:
    """For each parameter, the index of what belongs to living neurons and channels."""
    places = [n for n, layer in enumerate(model) if hasattr(layer, "weight")]
    rows, columns = (
        {n: torch.arange(model[n].weight.shape[axis]) for n in places} for axis in (0, 1)
    )
    parts = {}
    for first, second in pairwise(places):
        size = len(rows[first])
        # Each mask with this layer's outputs along its first axis.
        masks = [layer.mask for layer in model[first:second] if hasattr(layer, "mask")]
        masks += [model[second].mask.transpose(0, 1)] if hasattr(model[second], "mask") else []
        is_alive = torch.stack([mask.reshape(size, -1).any(1) for mask in masks]).all(0)
        rows[first] = rows[first][is_alive]
        columns[second] = columns[second].reshape(size, -1)[is_alive].flatten()
        for gate in (n for n in range(first, second) if isinstance(model[n], SBPGate)):
            index = rows[first] if model[gate].num_features == size else columns[second]
            parts |= {f"{gate}.mu": (index,), f"{gate}.log_sigma": (index,)}
    for n in places:
        matrix = (rows[n][:, None], columns[n])
        parts |= {f"{n}.weight": matrix, f"{n}.log_sigma2": matrix, f"{n}.bias": (rows[n],)}
    return parts


@contextmanager
def narrowed(model: nn.Sequential) -> Iterator[nn.Sequential]:
    """A copy without its dead neurons and channels, which trains several times faster."""
    small, parts = copy.deepcopy(model), _living_parts(model)
    for name, parameter in small.named_parameters():
        parameter.data, parameter.grad = parameter.data[parts[name]], None
    for gate in (layer for layer in small if isinstance(layer, SBPGate)):
        gate.num_features = len(gate.mu)
    yield small.to(memory_format=torch.channels_last)
    for name, parameter in model.named_parameters():
        if name.endswith("weight"):
            parameter.data.zero_()
        parameter.data[parts[name]] = small.get_parameter(name).data


def summary(model: nn.Module, data: Data) -> str:
    with torch.no_grad():
        answers = torch.cat([model.eval()(images).argmax(1) for images in data[0].split(500)])
    kept = [int(layer.mask.sum()) for layer in model.modules() if hasattr(layer, "mask")]
    return f"{(answers != data[1]).float().mean():.2%} error, keeps {kept}"


def _fix_masks(model: nn.Module) -> None:
    """Otherwise a kept weight would be pruned for good as it passes zero."""
    for layer in model.modules():
        if isinstance(layer, SparseVDLayer) and layer.log_sigma2 is not None:
            layer.log_sigma2.data.copy_(torch.where(layer.mask, -60.0, 20.0))


def train(model: nn.Module, data: Data, stage: WeightedOp, watch: Data | None) -> None:
    images, labels = data
    if not stage.kl:
        _fix_masks(model)
    rates = {
        ("weight", "bias"): stage.rate,
        ("sigma2", "sigma", "mu"): stage.noise_rate if stage.kl else 0,
    }
    groups = [
        {"params": [p for n, p in model.named_parameters() if n.endswith(names)], "lr": rate}
        for names, rate in rates.items()
    ]
    optimizer = torch.optim.Adam(groups, fused=True)
    steps = stage.epochs * (len(labels) // stage.batch)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / 50) * (1 - step / steps)
    )
    is_bf16_fast = torch.cpu._is_avx512_bf16_supported()

    # The compiler's own random numbers are drawn again in the backward pass, which is slower.
    @torch.compile(dynamic=False, options={"fallback_random": True}, disable=not stage.kl)
    def loss(x: Tensor, y: Tensor, kl_weight: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=is_bf16_fast):
            scores = model(x)
        error = F.cross_entropy(scores.float(), y)
        return error + kl_weight * kl_divergence(model) if stage.kl else error

    for epoch in range(1, stage.epochs + 1):
        model.train(stage.kl > 0)
        for batch in torch.randperm(len(labels)).split(stage.batch):
            warmup = kl_warmup(schedule.last_epoch / steps, delay=0, ramp=stage.warmup)
            x = _shifted(images[batch], stage.shifted_share)
            optimizer.zero_grad()
            loss(x, labels[batch], torch.tensor(stage.kl * warmup / 50_000)).backward()
            optimizer.step()
            schedule.step()
        if watch and (epoch % 10 == 0 or epoch == stage.epochs):
            print(f"epoch {epoch} of {stage.epochs}: {summary(model, watch)}", flush=True)
