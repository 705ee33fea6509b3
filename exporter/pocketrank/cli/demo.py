"""`pocketrank demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pocketrank.cli.terminal import console, progress, say

if TYPE_CHECKING:
    from torch import Tensor, nn


def demo_networks() -> dict[str, tuple["nn.Module", "Tensor"]]:
    """With random weights: speed does not depend on training."""
    import torch
    from torch import nn

    from pocketrank.nn import CPConv2d, TTLinear

    torch.manual_seed(0)
    tt = nn.Sequential(
        TTLinear((8, 8, 8, 8), (4, 8, 8, 8), ranks=4),
        nn.ReLU(),
        TTLinear((4, 8, 8, 8), (4, 4, 8, 8), ranks=4),
        nn.ReLU(),
        nn.Linear(1024, 10),
    )
    cp = nn.Sequential(nn.Conv2d(3, 64, 3, stride=2, padding=1), nn.ReLU())
    for inputs, outputs, stride in ((64, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2)):
        conv = CPConv2d(inputs, outputs, 3, rank=outputs * 3 // 4, stride=stride, padding=1)
        cp.extend([conv, nn.BatchNorm2d(outputs), nn.ReLU()])
    cp.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10)])
    return {"tt": (tt, torch.randn(1, 4096)), "cp": (cp, torch.randn(1, 3, 96, 96))}


def demo(
    out: Annotated[Path, Option(help="Where the two bundles go.")] = Path("build/demo"),
) -> None:
    """Export a TT network and a CP network, and time them against dense on this machine."""
    from pocketbench.bench import benchmark
    from pocketbench.errors import PocketError
    from pocketbench.table import print_results
    from pocketrank.bundle.export import export
    from pocketrank.cli.tables import print_files

    for name, (network, example) in demo_networks().items():
        with progress() as show:
            bundle = export(network, example, out / name, progress=show)
            results = benchmark(bundle, progress=show)
        print_files(bundle.manifest)
        say("")
        print_results(results, console())
        if any(comparison.failure for comparison in results.comparisons):
            raise PocketError(f"The benchmark of {bundle.path} failed, as shown above.")
    say(f"The bundles are in {out}. Next, try: pocketrank inspect {out / 'tt'}")
