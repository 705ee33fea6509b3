"""Train the fitted layers together to imitate the dense model."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import isfinite

import torch
from torch import Tensor, fx, nn

from pocketrank.compression.fit.augment import augmented
from pocketrank.compression.fit.optimizer import Optimizer
from pocketrank.compression.model_graph import LayerCursor, Layers, ModelGraph
from pocketrank.data.dataset import Batch

# The first step's length, as a share of one that would double the loss.
_STEP = 0.1
_FEATURE_SHARE = 1.0


def _last_feature_map(graph: ModelGraph) -> fx.Node | None:
    """The last map of a convolutional model: a target at each position, not just one per image."""
    convs = [site for site in graph.sites.values() if isinstance(site.dense, nn.Conv2d)]
    if 2 * len(convs) < len(graph.sites):
        return None
    for node in reversed(graph.traced.graph.nodes):
        value = node.meta.get("val")
        is_map = isinstance(value, Tensor) and value.ndim == 4 and min(value.shape[2:]) > 1
        if is_map and node.op == "call_function" and node.users:
            return node
    return None


def _run(graph: ModelGraph, layers: Layers, batch: Batch, tap: fx.Node | None) -> list[Tensor]:
    cursor = LayerCursor(graph, layers, batch)
    if tap is None:
        return cursor.finish()
    cursor.run_to(tap.next)
    features = cursor.values[tap].to(torch.float32, copy=True)
    return [*cursor.finish(), features]


def _loss(
    graph: ModelGraph, outputs: Sequence[Tensor], targets: Sequence[Tensor], tap: fx.Node | None
) -> Tensor:
    if tap is None:
        return graph.loss(outputs, targets)
    mismatch = (outputs[-1] - targets[-1]).square().mean() / targets[-1].var().clamp_min(1e-12)
    return graph.loss(outputs[:-1], targets[:-1]) + _FEATURE_SHARE * mismatch


def _unit_length(
    optimizer: Optimizer,
    rerun: Callable[[], list[Tensor]],
    distance: Callable[..., Tensor],
    loss: float,
) -> float:
    """The length of a step that would move the outputs about as far as they are now wrong."""
    start = [weight.parameter.clone() for weight in optimizer.weights]
    before, length = rerun(), 1e-4
    for _ in range(8):
        optimizer.move(length)
        moved = abs(float(distance(rerun(), before)) / (loss + 1e-20))
        for weight, values in zip(optimizer.weights, start, strict=True):
            weight.parameter.copy_(values)
        length *= min(5.0, max(0.2, (moved + 1e-12) ** -0.5)) if isfinite(moved) else 0.1
        if 0.3 < moved < 2:
            break
    return length


def held_out_divergence(graph: ModelGraph, layers: Layers, batches: Sequence[Batch]) -> float:
    layers = {**graph.dense, **layers}
    losses = [
        graph.loss(graph.outputs(layers, batch), graph.outputs(graph.dense, batch))
        for batch in batches
    ]
    return float(torch.stack(losses).mean())


def agreement(graph: ModelGraph, layers: Layers, batches: Sequence[Batch]) -> float | None:
    """The share of samples that get the dense model's answer, if the model is a classifier."""
    ours, dense = (graph.tasks[0].answers(graph.first_output(x, batches)) for x in (layers, {}))
    return None if ours is None or dense is None else float((ours == dense).float().mean())


def distil(
    graph: ModelGraph,
    layers: Layers,
    samples: Batch,
    steps: int,
    seconds: float,
    start: float = 0.0,
    are_photos: bool = False,
) -> Iterator[tuple[float, Layers]]:
    """After each step, the share of the schedule that is done and the layers so far.

    The schedule ends after `steps` or after `seconds`, whichever comes first.
    """
    trained = copy.deepcopy(nn.ModuleList(layers.values()))
    student = {**graph.dense, **dict(zip(layers, trained, strict=True))}
    tables = {module.weight for module in trained.modules() if isinstance(module, nn.Embedding)}
    parameters = [
        weight.requires_grad_() for weight in trained.parameters() if weight not in tables
    ]
    optimizer, tap = Optimizer(parameters), _last_feature_map(graph)
    generator = torch.Generator().manual_seed(int(start * steps))
    order = torch.empty(0, dtype=torch.long)
    began, done, step = time.monotonic(), start, 0
    unit = recent = 0.0
    while done < 1:
        while len(order) < graph.batch_size:
            order = torch.cat([order, torch.randperm(len(samples[0]), generator=generator)])
        picked, order = order[: graph.batch_size], order[graph.batch_size :]
        batch = tuple(part[picked].to(graph.device) for part in samples)
        if are_photos:
            batch = augmented(batch, generator)
        targets = _run(graph, graph.dense, batch, tap)
        with torch.enable_grad():
            outputs = _run(graph, student, batch, tap)
            loss = _loss(graph, outputs, targets, tap)
            # Every batch pulls equally hard, so that one outlier cannot wreck the weights.
            (loss / loss.detach().abs().clamp_min(1e-20)).backward()
        step += 1
        optimizer.digest(graph.half)
        recent = float(loss) if step == 1 else 0.9 * recent + 0.1 * float(loss)
        if optimizer.is_ready:
            rerun = partial(_run, graph, student, batch, tap)
            unit = unit or _unit_length(optimizer, rerun, partial(_loss, graph, tap=tap), recent)
            optimizer.move(_STEP * unit * min(1.0, optimizer.steps / 16) * (1 - done))
        done = start + max(step / steps, (time.monotonic() - began) / seconds)
        yield min(done, 1.0), {name: student[name] for name in layers}
