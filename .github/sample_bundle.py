"""Exports the image classifier that the workflows and the device tests build their apps from.

Usage: `python sample_bundle.py OUT FORMATS`.
"""

import sys

import torch
from torch import nn

import pocketrank
from pocketbench.manifest import ImageClassifier
from pocketrank.nn import CPConv2d, TTLinear

SIZE = 96
# Each scene's colours, from the top of the picture to its bottom.
SCENES = {
    "Sunset": [(90, 60, 140), (235, 110, 105), (150, 70, 105), (45, 30, 60)],
    "Canyon": [(130, 150, 200), (205, 125, 85), (165, 85, 60), (90, 50, 45)],
    "Night sky": [(15, 15, 50), (45, 40, 95), (60, 45, 85), (15, 15, 30)],
    "Desert": [(120, 170, 225), (240, 205, 160), (220, 165, 100), (185, 125, 70)],
    "Forest": [(160, 195, 215), (75, 125, 80), (40, 90, 50), (25, 55, 35)],
    "Sea": [(125, 185, 235), (195, 220, 240), (35, 115, 170), (15, 70, 125)],
}
SETTINGS = ImageClassifier(
    height=SIZE,
    width=SIZE,
    crop_share=0.875,
    interpolation="bicubic",
    mean=[0.5] * 3,
    std=[0.5] * 3,
    labels=list(SCENES),
)


def trained_model() -> nn.Module:
    """Random layers, and a last one that is fitted to blurs of each scene's colours."""
    torch.manual_seed(0)
    body = nn.Sequential(
        nn.Conv2d(3, 96, 3, stride=2, padding=1),
        nn.ReLU(),
        CPConv2d(96, 96, 3, rank=160, padding=1),
        nn.ReLU(),
        nn.AvgPool2d(SIZE // 8),
        nn.Flatten(),
        TTLinear((12, 8, 16), (4, 4, 4), 4),
    ).eval()
    labels = torch.arange(len(SCENES)).repeat(30)
    colours = torch.tensor(list(SCENES.values())).transpose(1, 2)[labels, :, :, None] / 127.5 - 1
    blurs = colours + 0.3 * torch.randn(len(labels), 3, 4, 3)
    with torch.no_grad():
        features = body(nn.functional.interpolate(blurs, (SIZE, SIZE), mode="bilinear"))
    scaling, head = nn.BatchNorm1d(64, momentum=None), nn.Linear(64, len(SCENES))
    optimizer = torch.optim.Adam(head.parameters(), lr=0.02)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(scaling(features)), labels, label_smoothing=0.2).backward()
        optimizer.step()
    return nn.Sequential(body, scaling, head).eval()


def export(model: nn.Module, out: str, formats: list[str]) -> None:
    example = (torch.randn(1, 3, SIZE, SIZE),)
    pocketrank.export(model, example, out, formats, tune=False, image_classifier=SETTINGS)


if __name__ == "__main__":
    export(trained_model(), sys.argv[1], sys.argv[2].split(","))
