"""Exports drawn models with drawn options, and compares every written file with PyTorch.

python benchmarks/sweep.py [--draws 300] [--first 0] [--to litert,onnx] [--precision fp16]
python benchmarks/sweep.py --each [--only softplus,lstm]    # every block of the pool, in fp32

The files are loaded directly, and judged by a measure of the sweep's own on inputs that
verification has not seen. It exits with 1 on a wrong file or a traceback. A refusal is neither.
"""

import copy
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import typer
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import pocketrank
from pocketbench.formats import FORMATS
from pocketrank.backends import BACKENDS
from pocketrank.backends.processes import in_process, new_log
from pocketrank.bundle.running import run_file
from sweep_models import Drawn, Inputs, draw_model, side_by_side
from sweep_pool import ANY_SHAPE, LAYERS_ON_ANY_SHAPE, POOLS

# The error that a file may have, and the size of the nudges that show where the model is unstable.
LIMITS = {"fp32": (1e-4, 1e-6), "fp16": (3e-2, 1e-3), "int8": (0.15, 1e-2)}
NUDGES = 6
GROUP = 16
PAIRS = list(combinations(FORMATS, 2))


@dataclass
class Outcome:
    files: int = 0
    compared: int = 0
    wrong: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    tracebacks: list[str] = field(default_factory=list)


def draw_options(seed: int) -> dict[str, Any]:
    random = Random(f"options {seed}")
    return {
        "precision": random.choice(["fp32", "fp32", "fp16", "int8"]),
        "prefer": random.choice(["balanced", "speed", "size"]),
        "dynamic_batch": random.random() < 0.25,
        "channels_last": random.random() < 0.25,
        "baseline": random.random() < 0.2,
    }


def distance(actual: Tensor, expected: Tensor, is_discrete: bool) -> float:
    """Values far above the median, such as masked logits and boxes, are judged apart."""
    if actual.shape != expected.shape:
        return np.inf
    if is_discrete:
        return float((actual != expected).double().mean())
    actual, expected = actual.double(), expected.double()
    is_large = expected.abs() > 1000 * expected.abs().median().clamp_min(1)
    errors = [
        (actual - expected)[part].norm() / expected[part].norm().clamp_min(1e-2)
        for part in (is_large, ~is_large)
    ]
    return float(torch.stack(errors).nan_to_num(np.inf, np.inf).max())


@torch.no_grad()
def nudged_answers(model: nn.Module, inputs: Inputs, size: float) -> Iterator[list[Tensor]]:
    def nudged(x: Any) -> Any:
        if not (isinstance(x, Tensor) and x.is_floating_point()):
            return x
        return x * (1 + size * torch.randn_like(x))

    # Nudges miss a tail that fp32 rounds to exactly zero. Some models fix their own types.
    with suppress(RuntimeError):
        doubles = (x.double() if x.is_floating_point() else x for x in inputs)
        yield tree_leaves(copy.deepcopy(model).double()(*doubles))
    twin = copy.deepcopy(model)
    for module in twin.modules():
        module.register_forward_hook(lambda _module, _inputs, output: nudged(output))
    for _ in range(NUDGES):
        yield tree_leaves(twin(*map(nudged, inputs)))


def laid_out(tensors: Any, options: dict[str, Any]) -> list[Tensor]:
    def one(x: Tensor) -> Tensor:
        moves = options.get("channels_last") and x.ndim == 4 and x.is_floating_point()
        return (x.permute(0, 2, 3, 1) if moves else x).contiguous()

    return [one(x) for x in tensors]


def file_outputs(format_name: str, path: Path, sets: list[list[Tensor]]) -> list[list[Any]]:
    backend = BACKENDS[format_name]
    if backend.format.runs_on_host:
        return run_file(format_name, path, sets)
    arrays = [[x.numpy() for x in inputs] for inputs in sets]
    return in_process(new_log(), backend, backend.evaluate, path, arrays)


def compare(bundle: pocketrank.Bundle, drawn: Drawn, options: dict[str, Any]) -> Outcome:
    precision, outcome = options.get("precision", "fp32"), Outcome(len(bundle.manifest.files))
    limit, nudge = LIMITS[precision]
    # int8 is made for data like its calibration samples, and promises nothing beyond.
    styles = ["usual"] * 3 if precision == "int8" else ["usual", *drawn.styles]
    batches = [5 if options.get("dynamic_batch") and n % 2 else 2 for n in range(len(styles))]
    sets = list(map(drawn.inputs, batches, styles))
    with torch.no_grad():
        answers = [laid_out(tree_leaves(drawn.model(*inputs)), options) for inputs in sets]
    moved = [
        [laid_out(run, options) for run in nudged_answers(drawn.model, x, nudge)] for x in sets
    ]
    for file in bundle.manifest.files:
        found = file_outputs(
            file.format, bundle.path / file.path, [laid_out(x, options) for x in sets]
        )
        for style, outputs, expected, runs in zip(styles, found, answers, moved, strict=True):
            for place, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
                far = partial(distance, expected=wanted, is_discrete=not wanted.is_floating_point())
                allowed = limit + 3 * max(far(run[place]) for run in runs)
                if not (wanted.isfinite().all() and allowed < 0.5):
                    continue
                outcome.compared += 1
                if (error := far(torch.from_numpy(actual))) > allowed:
                    outcome.wrong.append(
                        f"{file.path}, output {place}, {style}: {error:.2g} > {allowed:.2g}"
                    )
    return outcome


def check(drawn: Drawn, formats: list[str], **options: Any) -> Outcome:
    if options.get("precision") == "int8":
        options["calibration"] = [drawn.inputs(400, "usual")]
    with TemporaryDirectory() as folder:
        example, out = drawn.inputs(2, "usual"), Path(folder, "bundle")
        try:
            try:
                bundle = pocketrank.export(
                    drawn.model, example, out, formats, tune=False, **options
                )
            except pocketrank.PartialExport as partial_export:
                bundle = partial_export.bundle
        except pocketrank.PocketError as error:
            return Outcome(refused=str(error).splitlines())
        except Exception:
            return Outcome(tracebacks=[traceback.format_exc()])
        try:
            outcome = compare(bundle, drawn, options)
        except pocketrank.PocketError as error:
            outcome = Outcome(wrong=[str(error)])
    outcome.refused += [f"{fail.format}: {fail.reason}" for fail in bundle.manifest.failures]
    return outcome


def check_draw(seed: int, formats: list[str], **fixed: Any) -> tuple[str, Outcome]:
    """Without `formats`, the draws go through every pair of them in turn."""
    formats = formats or list(PAIRS[seed % len(PAIRS)])
    drawn, options = draw_model(seed), draw_options(seed) | fixed
    chosen = [name if value is True else value for name, value in options.items() if value]
    return f"{seed} ({' '.join(formats + chosen)}) {drawn.title}", check(drawn, formats, **options)


def check_blocks(pool: str, names: list[str], formats: list[str]) -> Iterator[tuple[str, Outcome]]:
    drawn = side_by_side(pool, names)
    yield drawn.title, check(drawn, formats, baseline=False)


def each_block(only: list[str], formats: list[str]) -> Iterator[tuple[str, Outcome]]:
    for pool in POOLS:
        shared = {*ANY_SHAPE, *LAYERS_ON_ANY_SHAPE} if pool == "image" else set()
        names = [n for n in POOLS[pool] if n not in shared and (not only or n in only)]
        for start in range(0, len(names), GROUP):
            yield from check_blocks(pool, names[start : start + GROUP], formats)


def main(
    draws: int = 300,
    first: int = 0,
    to: str = "",
    each: bool = False,
    only: str = "",
    precision: str = "",
) -> None:
    torch.set_num_threads(1)
    formats, totals = to.split(",") if to else [], Counter[str]()
    seeds = map(int, only.split(",")) if only else range(first, first + draws)
    fixed = {"precision": precision} if precision else {}
    if each:
        outcomes = each_block(only.split(",") if only else [], formats or list(FORMATS))
    else:
        outcomes = (check_draw(seed, formats, **fixed) for seed in seeds)
    for title, outcome in outcomes:
        print(title, flush=True)
        totals.update(models=1, files=outcome.files, compared=outcome.compared)
        for kind in ("wrong", "refused", "tracebacks"):
            totals[kind] += len(getattr(outcome, kind))
            for line in getattr(outcome, kind):
                print(f"    {kind.upper()} {line}", flush=True)
    print(", ".join(f"{kind}: {count}" for kind, count in totals.items()))
    raise typer.Exit(bool(totals["wrong"] or totals["tracebacks"]))


if __name__ == "__main__":
    typer.run(main)
