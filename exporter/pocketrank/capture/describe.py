"""Turns a finished network into a layer's spec and tensors, or says why it is not a layer."""

from dataclasses import replace
from functools import partial, reduce
from itertools import groupby, pairwise

import torch
from torch import Tensor

from pocketrank.capture.network import Factor, Mismatch, Network, Slide
from pocketrank.capture.shapes import BATCH, at_batch
from pocketrank.ir import Spec, Window


def _holders(network: Network, index: int) -> list[Factor]:
    return [factor for factor in network.factors if index in factor.indices]


def _without(factors: list[Factor], dropped: Factor) -> list[Factor]:
    return [factor for factor in factors if factor is not dropped]


def _outside(network: Network) -> set[int]:
    taps = [index for slide in network.slides for index in slide.taps]
    return {*network.indices, *(network.source or ()), *network.rows, *taps}


def _sum_out_private_indices(network: Network) -> None:
    outside = _outside(network)
    for factor in network.factors:
        for index in list(factor.indices):
            if index not in outside and len(_holders(network, index)) == 1:
                factor.tensor = network.spread(factor, factor.indices)
                factor.tensor = factor.tensor.sum(factor.indices.index(index))
                factor.indices.remove(index)


def _absorb_small_factors(network: Network) -> None:
    """Fold CP weights, batch norm scales and Tucker's spatial factors into a neighbour."""
    taps = {index for slide in network.slides for index in slide.taps}
    for factor in sorted(network.factors, key=lambda factor: len(factor.indices)):
        others = _without(network.factors, factor)
        hosts = [other for other in others if set(factor.indices) <= set(other.indices)]
        ranks = [index for index in factor.indices if index not in taps]
        is_spatial_matrix = (
            len(ranks) == 1 < len(factor.indices) and ranks[0] not in network.indices
        )
        if not hosts and is_spatial_matrix and len(_holders(network, ranks[0])) == 2:
            hosts = [other for other in others if ranks[0] in other.indices and len(others) > 1]
        if hosts:
            host = min(hosts, key=lambda other: other.tensor.numel())
            merged = network.combine(torch.mul, host, factor)
            host.tensor, host.indices = merged.tensor, merged.indices
            network.factors = others
            _sum_out_private_indices(network)


def _drop_dead_ranks(network: Network) -> None:
    """A rank channel that is zero in any factor, as behind a closed gate, adds nothing."""
    for index in {i for factor in network.factors for i in factor.indices} - _outside(network):
        holders = _holders(network, index)
        tensors = [network.spread(f, f.indices).movedim(f.indices.index(index), 0) for f in holders]
        alive = torch.stack([tensor.reshape(len(tensor), -1).any(1) for tensor in tensors]).all(0)
        alive[0] |= not alive.any()
        if not alive.all():
            for factor, tensor in zip(holders, tensors, strict=True):
                factor.tensor = tensor[alive].movedim(0, factor.indices.index(index))
            network.sizes[index] = int(alive.sum())


def _take_scale(network: Network) -> Factor | None:
    """Set aside what only multiplies the finished output and fits in no single factor."""
    scales = []
    for factor in reversed(network.factors):
        made_by_others = all(len(_holders(network, index)) > 1 for index in factor.indices)
        if made_by_others and set(factor.indices) <= set(network.indices) and network.factors[1:]:
            network.factors = _without(network.factors, factor)
            scales.append(factor)
    return reduce(partial(network.combine, torch.mul), scales) if scales else None


def _add_still_axes(network: Network) -> None:
    """Give a conv exactly two slides, in input order, counting axes that no kernel moves along."""
    source = network.source or []
    moving = {index for slide in network.slides for index in slide.source}
    channels = [place for place, index in enumerate(source) if _holders(network, index)]
    behind = source[channels[0] :] if channels else []
    for still, run in groupby(behind, lambda i: i not in moving and not _holders(network, i)):
        axis = list(run)
        # Keeping height and width apart spares a pointwise layer its reshapes.
        parts = [axis[:1], axis[1:]] if not network.slides and len(axis) == 2 else [axis]
        if still:
            network.slides += [Slide(part, [], list(part), Window()) for part in parts]
    if len(network.slides) > 2:
        raise Mismatch("kernels along more than two axes, or two along one")
    network.slides += [Slide([], [], [], Window()) for _ in range(2 - len(network.slides))]
    if not all(index in source for slide in network.slides for index in slide.source):
        raise Mismatch("two kernels along one axis")
    network.slides.sort(key=lambda slide: source.index(slide.source[0]) if slide.source else -1)


def _fuse_inseparable_indices(network: Network, runs: list[list[int]]) -> None:
    """Undo splits that nothing needs: two indices that always stand side by side become one."""
    for first, second in [pair for run in runs for pair in pairwise(run)][::-1]:
        holding = [run for run in runs if first in run or second in run]
        if holding and all((first, second) in pairwise(run) for run in holding):
            network.sizes[first] *= network.sizes[second]
            for run in holding:
                run.remove(second)


def _check(spec: Spec) -> None:
    held, inputs, outputs = set(spec.holders), set(spec.inputs), set(spec.outputs)
    sources = {index for window in spec.windows for index in window.source}
    results = {index for window in spec.windows for index in window.result}
    if inputs - held - sources != outputs - held - results or not results <= outputs:
        raise Mismatch("an axis of the activation is summed without a factor")
    if held & (sources | results) or (held & inputs & outputs and not spec.windows):
        raise Mismatch("the weights differ from one position to the next")
    if spec.rows and (spec.windows or held & inputs):
        raise Mismatch("an embedding mixed across tokens")
    if not set(spec.bias or ()) <= held & outputs:
        raise Mismatch("a bias that differs from one position to the next")
    if spec.windows:
        for side in (held & inputs - outputs, held & outputs - inputs):
            if any(spec.holders[index] > 1 for index in side):
                raise Mismatch("a depthwise-separable conv, which stands for no dense one")
        if not held & (inputs ^ outputs) and held & inputs:
            raise Mismatch("a depthwise conv")
    dynamic = [index for index in inputs | outputs if spec.sizes[index] % BATCH == 0]
    if dynamic and not (dynamic == [spec.inputs[0]] == [spec.outputs[0]]):
        raise Mismatch("a dynamic batch that is not the outermost axis")
    if set(dynamic) & sources:
        raise Mismatch("a dynamic spatial axis")


def describe(network: Network, batch: int, prune: bool) -> tuple[Spec, list[Tensor | None]]:
    """The tensors are in the order of `Spec.tensors`. A dynamic batch is planned at `batch`."""
    network = network.copy()
    if any(len(set(run)) < len(run) for run in network.runs()):
        raise Mismatch("a diagonal")
    _sum_out_private_indices(network)
    _absorb_small_factors(network)
    if prune:
        _drop_dead_ranks(network)
    scale = _take_scale(network)
    bias = reduce(partial(network.combine, torch.add), network.biases) if network.biases else None
    if network.convolutional:
        _add_still_axes(network)
    network.axes = [network.indices]
    network.biases = [extra for extra in (scale, bias) if extra]
    _fuse_inseparable_indices(network, network.runs())

    # Numbering by first appearance makes equal layers equal specs, which share their plans.
    order = list(dict.fromkeys(index for run in reversed(network.runs()) for index in run))
    spec = Spec(
        sizes=(),
        factors=tuple(tuple(factor.indices) for factor in network.factors),
        inputs=tuple(network.source or ()),
        outputs=tuple(network.indices),
        scale=tuple(scale.indices) if scale else None,
        bias=tuple(bias.indices) if bias else None,
        windows=tuple(
            replace(s.geometry, source=(*s.source,), taps=(*s.taps,), result=(*s.result,))
            for s in network.slides
        ),
        rows=tuple(network.rows),
    ).substituted(
        {index: (number,) for number, index in enumerate(order)},
        (network.sizes[index] for index in order),
    )
    _check(spec)
    spec = replace(
        spec,
        sizes=tuple(at_batch(size, batch) for size in spec.sizes),
        dynamic_batch=spec.size(spec.inputs) % BATCH == 0,
    )
    return spec, [factor.tensor if factor else None for factor in (*network.factors, scale, bias)]
