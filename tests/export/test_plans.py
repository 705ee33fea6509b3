"""Properties of every candidate plan, since timing may pick any of them."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from checks import assert_close
from models import randomized, tltorch_conv, tltorch_linear, torchtt_linear
from pocketrank.backends import BACKENDS
from pocketrank.capture.program import capture
from pocketrank.ir import Spec
from pocketrank.lowering.interface import Interface
from pocketrank.lowering.model import lower_program
from pocketrank.nn import TTEmbedding
from pocketrank.plan.ops import Gather, Transpose, ops_from_json, ops_to_json, untiled
from pocketrank.plan.search import Request, dense_plan, ranked_plans
from pocketrank.plan.transposes import reorder
from pocketrank.tune.choose import choose_plans

targets = st.sampled_from([backend.costs for backend in BACKENDS.values()])
mode_pairs = st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=2, max_size=5)
EXAMPLES = settings(max_examples=30)


def check_every_plan(model, x, target, dynamic=False, fresh=None):
    program = capture(model, (x,), dynamic_batch=dynamic)
    if fresh is None:
        fresh = torch.randn(len(x) + 3 * dynamic, *x.shape[1:])
    expected = model(fresh)
    for layer in program.layers:
        request = Request(layer.spec, target, layer.spec.inputs)
        for plan in (*ranked_plans(request, "speed")[:12], *ranked_plans(request, "size")[:6]):
            assert all(len(op.shape) <= 4 for op in untiled(plan.ops))
            assert ops_from_json(ops_to_json(plan.ops)) == list(plan.ops)
            plans = {o: dense_plan(Request(o.spec, target, o.spec.inputs)) for o in program.layers}
            lowered = lower_program(program, plans | {layer: plan}, Interface())
            assert_close(lowered(fresh), expected)
    return program


@EXAMPLES
@given(mode_pairs, st.integers(1, 5), st.integers(1, 3), targets, st.booleans())
def test_tt_plans(pairs, rank, batch, target, dynamic):
    in_modes, out_modes = zip(*pairs, strict=True)
    model = torchtt_linear(in_modes, out_modes, rank)
    assert check_every_plan(model, torch.randn(batch, *in_modes), target, dynamic).layers


@EXAMPLES
@given(
    st.lists(st.integers(2, 5), min_size=1, max_size=3).map(tuple),
    st.lists(st.integers(2, 5), min_size=1, max_size=3).map(tuple),
    st.sampled_from(["cp", "tucker"]),
    st.sampled_from(["factorized", "reconstructed"]),
    st.integers(2, 7),
    targets,
    st.booleans(),
)
def test_cp_and_tucker_plans(in_modes, out_modes, family, mode, rank, target, dynamic):
    rank = rank if family == "cp" else 2
    if family == "tucker" and len(in_modes) != len(out_modes):
        mode = "reconstructed"  # tensorly-torch's own factorized forward fails on these.
    model = tltorch_linear(in_modes, out_modes, rank, family, implementation=mode)
    x = torch.randn(2, int(model.in_features))
    assert check_every_plan(model, x, target, dynamic).layers


@settings(max_examples=50)
@given(
    st.lists(
        st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 2), st.integers(1, 2)),
        min_size=1,
        max_size=2,
    ),
    st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 7)),
    st.sampled_from(["cp", "tucker", "tt"]),
    st.sampled_from(["factorized", "reconstructed"]),
    targets,
    st.booleans(),
)
def test_conv_plans(axes, channels, family, mode, target, dynamic):
    kernel, stride, padding, dilation = zip(*axes, strict=True)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    conv = tltorch_conv(*channels[:2], kernel, channels[2], family, implementation=mode, **geometry)
    norm = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d}[len(axes)](channels[1])
    x = torch.randn(2, channels[0], *[7, 10][: len(axes)])
    check_every_plan(nn.Sequential(conv, randomized(norm)), x, target, dynamic)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(2, 6), st.integers(1, 4)), min_size=2, max_size=4), targets)
def test_embedding_plans(pairs, target):
    row_modes, column_modes = zip(*pairs, strict=True)
    model = TTEmbedding(row_modes, column_modes, 3).eval()
    ids = torch.arange(torch.Size(row_modes).numel()).reshape(1, -1)
    (layer,) = check_every_plan(model, torch.zeros_like(ids), target, fresh=ids).layers
    assert isinstance(dense_plan(Request(layer.spec, target, layer.spec.inputs)).ops[1], Gather)


@EXAMPLES
@given(st.permutations([2, 3, 4, 6]), st.integers(1, 3), targets, st.booleans())
def test_chained_layers_agree_on_the_layout_between_them(modes, batch, target, dynamic):
    middle = (modes[0] * modes[1], *modes[2:])
    first = tltorch_linear((3, 4, 2, 2), tuple(modes), 2)
    model = nn.Sequential(first, nn.Tanh(), tltorch_linear(middle, (4, 4, 3), 3), nn.ReLU())
    program = capture(model, (torch.randn(batch, 48),), dynamic_batch=dynamic)
    assert program.layers[1].producer is program.layers[0]
    choices = choose_plans(program, target, "size", timer=None)
    lowered = lower_program(program, {k: v.plan for k, v in choices.items()}, Interface())
    x = torch.randn(batch + dynamic, 48)
    assert_close(lowered(x), model(x))


@given(st.permutations(range(7)), targets)
def test_any_reordering_stays_within_rank_four(order, target):
    spec = Spec((2, 3, 2, 4, 3, 2, 5), (), tuple(range(7)), tuple(order))
    x = value = torch.randn(spec.sizes)
    for op in reorder(spec, spec.inputs, spec.outputs, target):
        assert len(op.shape) <= 4
        value = (
            value.permute(op.permutation) if isinstance(op, Transpose) else value.reshape(op.shape)
        )
    assert torch.equal(value.flatten(), x.permute(order).flatten())


@settings(max_examples=15)
@given(st.integers(2, 12), st.integers(2, 6), st.sampled_from([1, 64]), targets)
def test_preferences_bound_the_weights(rank, cores, rows, target):
    modes = [4] * cores
    (layer,) = capture(torchtt_linear(modes, modes, rank), (torch.randn(rows, *modes),)).layers
    spec, request = layer.spec, Request(layer.spec, target, layer.spec.inputs)
    assert all(plan.weights <= plan.spec.weights for plan in ranked_plans(request, "size"))
    for plan in ranked_plans(request, "balanced"):
        assert plan.weights <= max(plan.spec.weights, spec.dense_weights / 4)


def test_rebalancing_makes_lopsided_factors_safe_in_fp16():
    model = tltorch_conv(16, 16, (3, 3), 16, "cp")
    scales = torch.logspace(-7, 7, 16)
    model.weight.factors[0].data *= scales
    model.weight.factors[1].data /= scales
    x = torch.randn(1, 16, 8, 8)
    program = capture(model, (x,))
    choices = choose_plans(program, BACKENDS["litert"].costs, "size", timer=None)
    lowered = lower_program(program, {k: v.plan for k, v in choices.items()}, Interface())
    assert_close(lowered.half()(x.half()), model(x), tolerance=3e-3)
