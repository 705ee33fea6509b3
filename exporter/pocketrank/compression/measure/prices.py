"""What each layer would cost in each form: measured microseconds, or weights."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from typing import Any

import torch
from torch import nn

from pocketrank.capture.program import capture
from pocketrank.compression.methods.base import Form, Table, blank, methods_for
from pocketrank.compression.methods.tt_matrix import TRAIN, TRAIN_RANKS
from pocketrank.compression.model_graph import Site
from pocketrank.nn import TTLinear
from pocketrank.plan import ops
from pocketrank.tune.choose import choose_plans
from pocketrank.tune.timer import Timer

# Kernels work on 8 to 64 channels at once, so ranks in between cost as much as the next one up.
RANKS = (
    *(1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 80, 96),
    *range(128, 512, 32),
    *range(512, 1024, 64),
    *range(1024, 4097, 256),
)
_LEAST_SHARE, _MOST_SHARE = 1 / 200, 0.92
_MOST_RANKS = 20


@dataclass(frozen=True)
class Prices:
    """Per layer: the dense cost, and what each worthwhile choice saves of it."""

    dense: dict[str, float]
    savings: Table

    @classmethod
    def of(cls, costs: Mapping[str, tuple[float, Mapping[Form, float]]]) -> "Prices":
        savings = {
            name: {c: dense - cost for c, cost in by_choice.items() if cost < 0.97 * dense}
            for name, (dense, by_choice) in costs.items()
        }
        dense = {name: dense for name, (dense, _) in costs.items()}
        return cls(dense, {name: saved for name, saved in savings.items() if saved})

    @property
    def shares(self) -> Table:
        return {
            name: {choice: 1 - saved / self.dense[name] for choice, saved in by_choice.items()}
            for name, by_choice in self.savings.items()
        }


def weight_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _forms(
    site: Site, methods: Sequence[str], cost: Callable[[nn.Module], float]
) -> dict[Form, nn.Module]:
    """Weightless layers for the choices that are cheaper than dense by `cost`."""
    forms, dense = dict[Form, nn.Module](), cost(site.dense)
    for method in methods:
        found = []
        for rank in TRAIN_RANKS if method == TRAIN else RANKS:
            layer: Any = blank(site.dense, Form(method, rank), device="meta")
            ranks = layer.ranks if method == TRAIN else layer.rank
            is_clipped = max(ranks if isinstance(ranks, tuple) else [ranks]) < rank
            if is_clipped or cost(layer) > _MOST_SHARE * dense:
                break
            if method == TRAIN or cost(layer) >= _LEAST_SHARE * dense:
                found.append((Form(method, rank), layer))
        # Of many, keep the highest ranks and every third low one.
        forms |= dict(found[:-_MOST_RANKS:3] + found[-_MOST_RANKS:])
    return forms


def _program(layer: nn.Module, shape: tuple[int, ...]) -> list[ops.Op]:
    """The layer as the operations that a probe file is written from."""
    is_conv = hasattr(layer, "kernel_size")
    shape = (prod(shape[:-3]), *shape[-3:]) if is_conv else (prod(shape[:-1]), shape[-1])
    program: list[ops.Op] = [ops.Reshape(shape)]
    for stage in layer.modules():
        if not isinstance(stage, nn.Conv2d | nn.Linear):
            continue
        weight = ops.Weight((), (), tuple(stage.weight.shape))
        if isinstance(stage, nn.Linear):
            program.append(ops.Linear((shape[0], stage.out_features), weight))
            continue
        pads = stage._reversed_padding_repeated_twice
        padding, (height, width) = (pads[2], pads[0]), shape[2:]
        sides = [
            (side + 2 * pad - dilation * (size - 1) - 1) // stride + 1
            for side, pad, dilation, size, stride in zip(
                (height, width),
                padding,
                stage.dilation,
                stage.kernel_size,
                stage.stride,
                strict=True,
            )
        ]
        shape = (shape[0], stage.out_channels, *sides)
        stride, dilation = (
            (stage.stride[0], stage.stride[1]),
            (stage.dilation[0], stage.dilation[1]),
        )
        program.append(ops.Conv(shape, weight, stride, padding, dilation, stage.groups))
    return program


def size_prices(sites: Iterable[Site]) -> Prices:
    return Prices.of(
        {
            site.name: (
                weight_count(site.dense),
                {
                    c: weight_count(layer)
                    for c, layer in _forms(site, methods_for(site.dense), weight_count).items()
                },
            )
            for site in sites
        }
    )


def _planned(layer: TTLinear, shape: tuple[int, ...], timer: Timer) -> Sequence[ops.Op]:
    """A train can be contracted in many orders. This is the one that the export will take."""
    program = capture(TTLinear(**layer.config()), torch.zeros(prod(shape[:-1]), shape[-1]))
    (choice,) = choose_plans(program, timer.backend.costs, "size", None).values()
    return choice.plan.ops


def _latencies(site: Site, methods: Sequence[str], timer: Timer) -> tuple[float, dict[Form, float]]:
    @cache
    def program(layer: nn.Module) -> Sequence[ops.Op]:
        if isinstance(layer, TTLinear):
            return _planned(layer, site.input_shape, timer)
        return _program(layer, site.input_shape)

    forms = _forms(site, methods, lambda layer: sum(map(ops.flops, program(layer))))
    # A train has no int8 probe, so there it is charged its float time.
    apart = {c: forms.pop(c) for c in list(forms) if c.method == TRAIN and timer.int8}
    programs = [program(layer) for layer in (site.dense, *forms.values())]
    dense, *times = timer.microseconds(programs) if forms or apart else [None]
    if apart:
        times += replace(timer, int8=None).microseconds([*map(program, apart.values())])
    timed = zip(forms | apart, times, strict=True)
    return dense or 0.0, {choice: time for choice, time in timed if time is not None}


def latency_prices(sites: Iterable[Site], timer: Timer, advance: Callable[[], None]) -> Prices:
    """Layers of one shape are timed once. A table lookup takes no time worth saving."""
    timed: dict[object, tuple[float, dict[Form, float]]] = {}
    costs = {}
    for site in sites:
        if not isinstance(site.dense, nn.Embedding):
            methods = methods_for(site.dense)
            key = (*methods, *_program(site.dense, site.input_shape))
            timed[key] = costs[site.name] = timed.get(key) or _latencies(site, methods, timer)
        advance()
    return Prices.of(costs)
