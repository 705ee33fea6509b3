"""Exports other people's architectures, dense and factorized, and prints what each format did.

python benchmarks/architectures.py [--only resnet18,vit_tiny] [--to litert,onnx]
    [--precision int8] [--dynamic-batch]

The weights are random, so nothing is downloaded.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import timm
import tltorch
import torch
import torchvision
import transformers
import typer
from tltorch.utils import get_tensorized_shape
from torch import nn

import pocketrank
from pocketbench.formats import FORMATS
from pocketrank.models.hubs import TextModel

Built = tuple[nn.Module, tuple[torch.Tensor, ...]]
TEXT = {"vocab_size": 1000, "num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 4}


def vision(create: Callable[..., nn.Module], name: str, size: int = 64, **options: Any) -> Built:
    return create(name, **options), (torch.randn(1, 3, size, size),)


def text(kind: str, **options: Any) -> Built:
    config = transformers.AutoConfig.for_model(kind, **TEXT, **options, use_cache=False)
    ids = torch.randint(3, 1000, (1, 32))
    return TextModel(transformers.AutoModel.from_config(config)), (ids, torch.ones_like(ids))


from_timm = partial(vision, timm.create_model)
from_torchvision = partial(vision, torchvision.models.get_model)
ARCHITECTURES = {
    "resnet18": partial(from_timm, "resnet18"),
    "mobilenetv3": partial(from_timm, "mobilenetv3_small_100"),
    "efficientnet_lite0": partial(from_timm, "tf_efficientnet_lite0"),
    "convnext_atto": partial(from_timm, "convnext_atto"),
    "vit_tiny": partial(from_timm, "vit_tiny_patch16_224", img_size=64, depth=3),
    "mlp_mixer": partial(from_timm, "mixer_s32_224", 224),
    "swin_tiny": partial(from_timm, "swin_tiny_patch4_window7_224", 224, depths=(2, 2, 1, 1)),
    "squeezenet": partial(from_torchvision, "squeezenet1_1"),
    "shufflenet": partial(from_torchvision, "shufflenet_v2_x0_5"),
    "regnet": partial(from_torchvision, "regnet_x_400mf"),
    "bert": partial(text, "bert", intermediate_size=512),
    "distilbert": partial(text, "distilbert", hidden_dim=512),
    "llama": partial(text, "llama", intermediate_size=256),
}


def _factorized(layer: nn.Module, number: int) -> nn.Module | None:
    if type(layer) is nn.Linear and min(layer.weight.shape) >= 128:
        modes = get_tensorized_shape(layer.in_features, layer.out_features, 2, verbose=False)
        return tltorch.FactorizedLinear(*map(tuple, modes), rank=8, factorization="blocktt")
    is_conv = type(layer) is nn.Conv2d and layer.groups == 1 and layer.dilation == (1, 1)
    if is_conv and min(layer.weight.shape[:2]) >= 48:
        family = ("cp", "tucker", "tt")[number % 3]
        options = {"implementation": "factorized", "decompose_weights": False}
        return tltorch.FactorizedConv.from_conv(layer, 0.25, factorization=family, **options)
    return None


def factorize(model: nn.Module, most: int = 8) -> int:
    """Swap the first few large layers for tensorly-torch's."""
    count = 0
    for name, layer in list(model.named_modules()):
        if count < most and (replacement := _factorized(layer, count)):
            replacement.weight.normal_(0, layer.weight.std().item())
            model.set_submodule(name, replacement)
            count += 1
    return count


def settle(model: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    """Real batch norm statistics, without which a random network's signal dies or explodes."""
    norms = [module for module in model.eval().modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = None
        nn.init.ones_(norm.weight)
    if norms:
        model(torch.randn(16, *inputs[0].shape[1:]))
    model.eval()


def row(name: str, factorized: bool, to: list[str], out: Path, **options: Any) -> str:
    torch.manual_seed(0)
    model, inputs = ARCHITECTURES[name]()
    with torch.no_grad():
        swapped = factorize(model) if factorized else 0
        settle(model, inputs)
    started, options = perf_counter(), options | {"baseline": False, "tune": False}
    if options["precision"] == "int8":
        shuffled = (
            tuple(x.flatten()[torch.randperm(x.numel())].view_as(x) for x in inputs)
            for _ in range(32)
        )
        options["calibration"] = list(shuffled)
    try:
        manifest = pocketrank.export(model, inputs, out, to, **options).manifest
    except pocketrank.PartialExport as partial_export:
        manifest = partial_export.bundle.manifest
    except pocketrank.PocketError as error:
        return f"| {name} | {swapped} | {error} |"
    cells = {failure.format: f"fails: {failure.reason}" for failure in manifest.failures}
    for file in manifest.files:
        share = "" if file.delegated_share is None else f", {file.delegated_share:.1%}"
        cells[file.format] = file.status.partition(",")[0] + share
    layers = f"{len(manifest.layers)} of {swapped}" if factorized else "dense"
    return (
        f"| {name} | {layers} | {' | '.join(map(cells.get, to))} | {perf_counter() - started:.0f} |"
    )


def main(
    only: str = "",
    to: str = ",".join(FORMATS),
    dense: bool = True,
    precision: str = "fp32",
    dynamic_batch: bool = False,
) -> None:
    formats, options = to.split(","), {"precision": precision, "dynamic_batch": dynamic_batch}
    titles = " | ".join(FORMATS[name].title for name in formats)
    print(f"| model | layers found | {titles} | seconds |\n{'| --- ' * (len(formats) + 3)}|")
    for name in only.split(",") if only else ARCHITECTURES:
        for factorized in (False, True) if dense else (True,):
            print(row(name, factorized, formats, Path("build/architecture"), **options), flush=True)


if __name__ == "__main__":
    typer.run(main)
