"""Pictures, and what training would make of them."""

import numpy as np
from PIL import Image
from torchvision import transforms


def photo(width, height):
    # Mid-range, since where overshoot is clipped depends on which axis Pillow resizes first.
    noise = np.random.default_rng(width).integers(48, 208, (height, width, 3), dtype=np.uint8)
    return Image.fromarray(noise)


def as_in_training(image, settings):
    steps = [
        transforms.Resize(
            int(settings.height / settings.crop_share),
            transforms.InterpolationMode(settings.interpolation),
        ),
        transforms.CenterCrop(settings.height),
        transforms.ToTensor(),
        transforms.Normalize(settings.mean, settings.std),
    ]
    return transforms.Compose(steps)(image)
