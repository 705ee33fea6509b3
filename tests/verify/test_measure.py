"""The error that files are judged by, and the inputs that they are judged on."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import pocketrank
from models import Function
from pocketrank.capture.program import capture
from pocketrank.nn import TTEmbedding
from pocketrank.verify.cases import EXAMPLE, MADE_UP, REAL, make_cases


def cases_of(model, *inputs, samples=()):
    return make_cases(capture(model, inputs), samples)


def example_case(model, *inputs):
    return next(case for case in cases_of(model, *inputs) if case.kind == EXAMPLE)


def error_with(case, change):
    output = case.outputs[0].clone()
    change(output)
    return case.error([output.numpy()])


@settings(max_examples=8)
@given(st.sampled_from([1, 7, 100]), st.sampled_from([224, 640, 4000]), st.sampled_from([1, 2]))
def test_scores_are_judged_apart_from_the_boxes_beside_them(count, side, axis):
    def detect(x, weight):
        chances = (x @ weight / 3).sigmoid()
        return torch.cat([side * chances[..., :4], chances[..., 4:]], -1).movedim(-1, axis)

    case = example_case(Function(detect, (8, 6)), torch.randn(1, count, 8))
    assert error_with(case, lambda y: y.narrow(axis, 4, 2).add_(0.1)) > 0.05
    assert error_with(case, lambda y: y.narrow(axis, 0, 4).add_(0.1)) < 0.01


@pytest.mark.parametrize("masked", [-1e4, -1e9, torch.finfo().min, -torch.inf])
@pytest.mark.parametrize("classes", [2, 10])
def test_a_masked_logit_hides_no_error_in_the_others(masked, classes):
    model = Function(
        lambda x, w: (x @ w).masked_fill(torch.arange(classes) == 0, masked), (8, classes)
    )
    case = example_case(model, torch.randn(1, 8))
    assert error_with(case, lambda y: None) == 0
    assert error_with(case, lambda y: y[:, 1:].mul_(1.1)) > 0.02
    assert error_with(case, lambda y: y[:, 0].zero_()) > 0.5


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([10, 1000]))
def test_logits_that_are_small_by_chance_stay_with_the_others(seed, classes):
    torch.manual_seed(seed)
    case = example_case(nn.Linear(32, classes), torch.randn(1, 32))
    assert len(case.scales[0].unique()) == 1


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_class_numbers_are_judged_by_agreement(dtype):
    case = example_case(Function(lambda x: x.argmax(-1).to(dtype)), torch.randn(1, 200, 50))
    assert error_with(case, lambda y: y[0, :2].add_(1)) == pytest.approx(0.01)
    assert error_with(case, lambda y: y[0, :2].add_(40)) == pytest.approx(0.01)


def test_where_pytorch_is_not_finite_or_not_stable_a_file_is_free():
    def zeros_case(function):
        return next(c for c in cases_of(Function(function), torch.randn(2, 8)) if c.kind == "zeros")

    anything = [np.full((2, 8), 3)]
    assert zeros_case(lambda x: x / x.norm()).error(anything) == 0
    assert zeros_case(lambda x: x.argsort()).error(anything) == 0
    assert zeros_case(lambda x: x / (x.norm() + 1e-8)).error(anything) > 1


class Looked(nn.Module):
    def __init__(self, table, arithmetic):
        super().__init__()
        self.table, self.arithmetic = table, arithmetic

    def forward(self, ids, attention_mask):
        return self.table(self.arithmetic(ids)) * attention_mask[..., None]


@pytest.mark.parametrize(
    ("table", "arithmetic", "last"),
    [
        (lambda: nn.Embedding(5000, 2), lambda ids: ids, 4999),
        (lambda: nn.Embedding(5000, 2), lambda ids: ids + 2, 4997),
        (lambda: nn.Embedding(5000, 2), lambda ids: ids // 4, 19_999),
        (lambda: nn.Embedding(5000, 2), lambda ids: ids * 31 % 997, 2**18),
        (lambda: TTEmbedding((250, 200, 400), (2, 1, 1), 2), lambda ids: ids, 19_999_999),
    ],
)
def test_ids_span_their_range_and_masks_are_padded_on_both_sides(table, arithmetic, last):
    example = torch.randint(2, (1, 6)), torch.ones(1, 6, dtype=torch.int64)
    cases = cases_of(Looked(table(), arithmetic), *example)
    ids = torch.cat([case.inputs[0] for case in cases])
    assert (ids.min(), ids.max()) == (0, last)
    masks = [case.inputs[1][0].tolist() for case in cases]
    assert [0, 0, 1, 1, 1, 1] in masks and [1, 1, 1, 1, 0, 0] in masks


@pytest.mark.parametrize("count", [0, 1, 40])
def test_the_input_that_ships_shows_no_sample(count):
    def picture():
        return nn.functional.interpolate(torch.randn(1, 3, 4, 4), 24, mode="bilinear")

    example, samples = picture(), [[picture()] for _ in range(count)]
    shipped, *others = cases_of(nn.Conv2d(3, 2, 1), example, samples=samples)
    assert shipped.kind == MADE_UP
    assert sum(case.kind == REAL for case in others) == min(count, 8)
    for (private,) in [[example], *samples]:
        assert torch.stack([shipped.inputs[0].flatten(), private.flatten()]).corrcoef()[0, 1] < 0.15


def test_the_ids_that_ship_are_not_the_users_words():
    ids = torch.randint(30_000, (1, 16))
    shipped = cases_of(Looked(nn.Embedding(30_000, 2), lambda x: x), ids, torch.ones_like(ids))[0]
    assert not set(shipped.inputs[0].flatten().tolist()) & set(ids.flatten().tolist())


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_weight_that_is_mostly_not_finite_is_named(bad):
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
    model[2].weight.data[1:] = bad
    with pytest.raises(pocketrank.PocketError, match=r"2\.weight holds NaN or infinite"):
        pocketrank.lower(model, torch.randn(1, 8))


def test_a_small_value_that_noise_spares_by_chance_gets_no_part_of_its_own(monkeypatch):
    x = torch.randn(1, 1000)
    x[0, 0] = 1e-4

    def unstable(module, inputs, seed):
        moves = 1e-4 * torch.randn(1, 1000)
        moves[0, 0] *= 1e-4 if seed < 2 else 1
        return [inputs[0] * 2 + moves]

    monkeypatch.setattr("pocketrank.verify.cases.jittered", unstable)
    assert len(example_case(Function(lambda x: x * 2), x).scales[0].unique()) == 1


def test_an_output_whose_terms_cancel_may_differ_by_rounding_alone():
    case = example_case(Function(lambda x: (x - x.mean()).mean()), torch.randn(4, 20))
    assert error_with(case, lambda y: y.add_(3e-8)) < 1e-4
    assert error_with(case, lambda y: y.add_(1e-5)) > 1e-4


@pytest.mark.parametrize("decide", [lambda y: y.argmax(1), lambda y: y[:, 0] > 0])
def test_a_choice_between_nans_is_not_judged(decide):
    case = example_case(Function(lambda x: decide(x.log())), torch.tensor([[-1.0, -2], [2, 3]]))
    assert case.scales[0].tolist() == [0, -1]
