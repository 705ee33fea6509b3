"""More inputs from few. The dense model labels whatever comes out, so none can be mislabelled."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pocketrank.data.dataset import Batch, Dataset
from pocketrank.data.preprocessing import takes_images

# A photo's channels are correlated, but not the same.
_LEAST_LIKENESS, _GREY_LIKENESS, _JUDGED = 0.3, 0.9999, 32


def _crop_and_flip(images: Tensor, generator: torch.Generator) -> Tensor:
    draws = torch.rand(5, len(images), generator=generator)
    sides = (0.45 + 0.6 * draws[0]) * (1 + torch.tensor([[0.3], [-0.3]]) * (draws[1] - 0.5))
    sides = sides.clamp(max=1)
    transform = torch.zeros(len(images), 2, 3)
    transform[:, 0, 0], transform[:, 1, 1] = sides[0] * (draws[2] - 0.5).sign(), sides[1]
    transform[:, :, 2] = ((1 - sides) * (2 * draws[3:] - 1)).T
    grid = F.affine_grid(transform.to(images), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def are_photos(samples: Batch, data: Dataset, model: nn.Module) -> bool:
    """Colour pictures. A mirrored spectrogram, digit or scan is nothing that a model will see."""
    first = samples[0]
    if len(samples) > 1 or first.ndim != 4 or first.shape[1] != 3 or not first.is_floating_point():
        return False
    likeness = float(first[:_JUDGED].transpose(0, 1).flatten(1).double().corrcoef().min())
    is_colour = likeness < _GREY_LIKENESS
    return is_colour and (data.from_images or (takes_images(model) and likeness > _LEAST_LIKENESS))


def augmented(batch: Batch, generator: torch.Generator) -> Batch:
    """Photos are cropped, flipped and often blended."""
    images = _crop_and_flip(batch[0], generator)
    blend = (0.7 * torch.rand(len(images), 1, 1, 1, generator=generator) - 0.2).clamp_min(0)
    return (images.lerp(images.roll(1, 0), blend.to(images)),)
