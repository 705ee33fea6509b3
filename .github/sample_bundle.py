"""Exports a small image classifier for the workflows: `python sample_bundle.py OUT FORMATS`."""

import sys

import torch
from torch import nn

import pocketrank
from pocketbench.manifest import ImageClassifier
from pocketrank.nn import CPConv2d, TTLinear

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 32, 3, stride=2, padding=1),
    CPConv2d(32, 32, 3, rank=16, padding=1),
    nn.ReLU(),
    nn.AvgPool2d(4),
    nn.Flatten(),
    TTLinear((8, 8, 8), (4, 4, 4), 4),
)
settings = ImageClassifier(
    height=32,
    width=32,
    crop_share=0.875,
    interpolation="bicubic",
    mean=[0.5] * 3,
    std=[0.5] * 3,
    labels=[f"class {number}" for number in range(64)],
)
out, formats = sys.argv[1:]
example = (torch.randn(1, 3, 32, 32),)
pocketrank.export(model.eval(), example, out, formats.split(","), image_classifier=settings)
