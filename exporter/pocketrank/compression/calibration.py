"""Splits calibration samples into those that are fitted and those that are set aside."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from pocketbench.errors import PocketError
from pocketrank.data.dataset import Batch
from pocketrank.graph.reference import first_line, private_copy
from pocketrank.graph.trace import require_sound
from pocketrank.models.from_graph import as_layers

MAX_WEIGHTS = 300_000_000
LEAST_SAMPLES, AMPLE_SAMPLES = 8, 256
_LEAST_BATCH, _MOST_BATCH, _BATCH_FLOPS = 16, 128, 2e9
_MOST_SET_ASIDE = 512


def _require_batches(model: nn.Module, samples: Batch, alone: list[Tensor]) -> None:
    try:
        together = tree_leaves(model(*(part[:2].clone() for part in samples)))[0]
        is_same = len(together) == 2 and (together[:1] - alone[0]).norm() <= 0.01 * alone[0].norm()
    except Exception:
        is_same = False
    if not is_same:
        raise PocketError(
            "The model's first output changes, or it fails, when samples come in a batch. Take the "
            "batch size from the first axis of the input; export a .pt2 file with a dynamic batch."
        )


def _batch_size(model: nn.Module, samples: Batch) -> int:
    """Larger for a light model, whose time goes into overheads."""
    try:
        with FlopCounterMode(display=False) as counter:
            alone = tree_leaves(model(*(part[:1].clone() for part in samples)))
    except Exception as error:
        shapes = ", ".join(f"{tuple(part.shape[1:])} {part.dtype}" for part in samples)
        raise PocketError(
            f"The model does not run on calibration samples of {shapes}: {first_line(error)}"
        ) from error
    if not torch.isfinite(alone[0]).all():
        raise PocketError("The model returns NaN or infinity on the calibration data. Check both.")
    _require_batches(model, samples, alone)
    size = min(_MOST_BATCH, max(_LEAST_BATCH, int(_BATCH_FLOPS / (counter.get_total_flops() + 1))))
    return max(2, min(size, len(samples[0]) // 8))


@dataclass(frozen=True)
class Calibration:
    fitted: Batch
    set_aside: Batch
    batch_size: int
    are_photos: bool = False

    @property
    def size(self) -> int:
        return len(self.fitted[0]) + len(self.set_aside[0])

    @classmethod
    def split(cls, model: nn.Module, samples: Batch, are_photos: bool = False) -> "Calibration":
        count = len(samples[0])
        if count < LEAST_SAMPLES:
            raise PocketError(
                f"There are only {count} calibration samples. Give at least {LEAST_SAMPLES}, "
                f"and better {AMPLE_SAMPLES} or more."
            )
        size = _batch_size(model, samples)
        aside = size * max(1, min(count // 10, _MOST_SET_ASIDE) // size)
        fitted, set_aside = tuple(t[aside:] for t in samples), tuple(t[:aside] for t in samples)
        return cls(fitted, set_aside, size, are_photos)


def working_copy(model: nn.Module, shares_weights: bool = False) -> nn.Module:
    """In float32 on the CPU and in eval mode, once its weights are known to be sound."""
    if not isinstance(model, nn.Module):
        raise PocketError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    if sum(parameter.numel() for parameter in model.parameters()) > MAX_WEIGHTS:
        raise PocketError(f"The model has over {MAX_WEIGHTS:,} weights. Compress it in parts.")
    copy = as_layers(private_copy(model, torch.zeros(1), shares_weights).module).eval()
    for name, parameter in copy.named_parameters():
        require_sound(name, parameter, is_parameter=True)
    return copy
