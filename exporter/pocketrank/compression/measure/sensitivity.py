"""Which errors in each layer's output reach the model's output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import torch
from torch import Tensor

from pocketrank.compression.model_graph import ModelGraph, Watcher
from pocketrank.compression.moments import channels_last_rows, damped, sample_positions
from pocketrank.data.dataset import Batch
from pocketrank.graph.run import on_gradient

_ROWS_PER_OUTPUT = 16
_DAMPING = 0.05


@dataclass
class Sensitivity:
    """One layer's: a Gram matrix of gradients over its outputs, and their size at each position.

    Positions that cannot matter, such as padding tokens, have no importance and are never fitted.
    """

    gram: Tensor
    importance: list[Tensor] = field(default_factory=list)
    rows: int = 0

    @cached_property
    def root(self) -> Tensor:
        """R such that the norm of R' e weighs an output error e."""
        gram = self.gram / self.gram.diagonal().mean().clamp_min(1e-30)
        return torch.as_tensor(
            torch.linalg.cholesky(damped(gram, _DAMPING + len(gram) / max(1, self.rows) / 4))
        )


def send_probe(graph: ModelGraph, batch: Batch, generator: torch.Generator, watch: Watcher) -> None:
    """Send a random gradient back through the dense model, to the hooks that `watch` sets."""
    terms = []
    with torch.enable_grad():
        for task, output in zip(graph.tasks, graph.outputs(graph.dense, batch, watch), strict=True):
            if output.requires_grad:
                terms.append((output * task.curvature_probe(output.detach(), generator)).sum())
        torch.autograd.backward(terms)


def measure_sensitivity(
    graph: ModelGraph, batches: Sequence[Batch], advance: Callable[[], None]
) -> dict[str, Sensitivity]:
    generator = torch.Generator().manual_seed(0)
    found: dict[str, Sensitivity] = {}

    def receive(name: str, gradient: Tensor) -> None:
        rows = channels_last_rows(graph.dense[name], gradient)
        width = rows.shape[1]
        if name not in found:
            found[name] = Sensitivity(torch.zeros(width, width, device=rows.device))
        sizes = torch.linalg.vector_norm(rows, dim=1).float().cpu()
        wanted = max(4096, _ROWS_PER_OUTPUT * width) // len(batches) + 1
        positions, weights = sample_positions(sizes, wanted, generator)
        scales = (weights.sqrt() / sizes[positions]).to(rows.device)
        directions = rows[positions].float() * scales[:, None]
        found[name].gram.addmm_(directions.T, directions)
        found[name].rows += len(positions)
        found[name].importance.append(sizes)

    def watch(name: str, inputs: Tensor, output: Tensor) -> Tensor:
        return on_gradient(output, partial(receive, name))

    for batch in batches:
        send_probe(graph, batch, generator, watch)
        advance()
    for layer in found.values():
        # The floor lets a layer that no gradient reaches be fitted all the same.
        scale = torch.cat(layer.importance).mean().clamp_min(1e-30)
        layer.importance = [sizes / scale + 1e-9 for sizes in layer.importance]
    return found
