from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from checks import assert_close
from pocketrank.compression import moments
from pocketrank.compression.fit import in_order, weights_only
from pocketrank.compression.fit.distillation import distil, held_out_divergence
from pocketrank.compression.measure.prices import size_prices
from pocketrank.compression.measure.sensitivity import measure_sensitivity
from pocketrank.compression.measure.survey import survey
from pocketrank.compression.methods import Form, conv_chains
from pocketrank.compression.model_graph import ModelGraph
from pocketrank.compression.report.schema import Estimate, Row, int8_verdict
from pocketrank.compression.search.allocation import allocate, most_saved, total
from pocketrank.compression.search.whole_model import settle
from pocketrank.data.dataset import batches_of
from pocketrank.tasks import classifier

LOW_RANK, CHAINS = "low-rank", [method.name for method in conv_chains.METHODS]


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)
        self.first = nn.Conv2d(16, 16, 3, padding=1, padding_mode="reflect")
        self.second, self.head = nn.Conv2d(16, 16, 3, padding="same"), nn.Linear(16, 5)
        self.norm.running_var.uniform_(0.05, 0.5)
        self.head.weight.data *= 20

    def forward(self, images):
        features = self.norm(self.stem(images)).relu_()
        features = self.second(self.first(features).relu_()).add_(features).relu_()
        return {"scores": self.head(features.amax((2, 3)))}


def photos(count):
    """Smooth and with correlated colours, as real inputs are."""
    grey = F.interpolate(torch.randn(count, 1, 3, 3), size=8, mode="bicubic")
    return (grey + 0.1 * torch.randn(count, 3, 8, 8) + 0.5,)


def prepared(model, samples):
    batches = batches_of(samples, 32)
    graph = ModelGraph(model, batches[0])
    return graph, batches, measure_sensitivity(graph, batches, lambda: None)


@pytest.fixture(scope="module")
def residual():
    torch.manual_seed(0)
    model = Residual()
    with torch.no_grad():
        return model, *prepared(model, photos(256))


def test_the_traced_network_computes_what_the_model_does(residual):
    model, graph, batches, _ = residual
    expected = model.eval()(*batches[0])["scores"]
    assert_close(graph.outputs(graph.dense, batches[0]), expected)
    assert_close(graph.assembled({})(*batches[0]), expected)
    assert isinstance(graph.assembled({}).norm, nn.Identity)
    assert [name for name, site in graph.sites.items() if site.shortcut] == ["model.second"]


@pytest.mark.parametrize("method", [LOW_RANK, *CHAINS])
def test_fitting_the_data_beats_fitting_the_weights(residual, method):
    _, graph, batches, sensitivity = residual
    choices = dict.fromkeys(["model.first", "model.second"], Form(method, 6))
    ours = dict(in_order.fit_in_order(graph, batches, sensitivity, choices, {}))
    theirs = weights_only.fitted(graph, choices, lambda: None)
    fresh = batches_of(photos(128), 32)
    assert held_out_divergence(graph, ours, fresh) < held_out_divergence(graph, theirs, fresh) / 4


def test_the_fit_is_the_same_when_batches_cannot_wait_in_memory(residual, monkeypatch):
    _, graph, batches, sensitivity = residual
    arguments = (graph, batches, sensitivity, {"model.first": Form(LOW_RANK, 4)}, {})
    waiting = dict(in_order.fit_in_order(*arguments))
    monkeypatch.setattr(in_order, "_WAITING_BYTES", 0)
    assert torch.equal(
        dict(in_order.fit_in_order(*arguments))["model.head"].weight, waiting["model.head"].weight
    )


def test_later_layers_correct_for_earlier_ones(residual):
    _, graph, batches, sensitivity = residual
    layers = dict(
        in_order.fit_in_order(graph, batches, sensitivity, {"model.stem": Form(LOW_RANK, 3)}, {})
    )
    fresh, alone = batches_of(photos(128), 32), {"model.stem": layers["model.stem"]}
    assert held_out_divergence(graph, layers, fresh) < held_out_divergence(graph, alone, fresh)


def test_distillation_brings_the_model_closer(residual):
    _, graph, _, _ = residual
    layers = weights_only.fitted(graph, {"model.first": Form("cp", 12)}, lambda: None)
    *_, (done, trained) = distil(graph, layers, photos(256), 80, 600, are_photos=True)
    fresh = batches_of(photos(128), 32)
    assert done == 1
    assert (
        held_out_divergence(graph, trained, fresh) < held_out_divergence(graph, layers, fresh) / 2
    )


def test_the_survey_predicts_the_measured_divergence():
    model = nn.Sequential(
        nn.Linear(24, 48), nn.Tanh(), nn.Linear(48, 32), nn.Tanh(), nn.Linear(32, 6)
    )
    graph, batches, sensitivity = prepared(
        model, (torch.randn(1024, 24) * torch.logspace(-2, 0, 24),)
    )
    harms = survey(
        graph, batches, sensitivity, size_prices(graph.sites.values()).shares, lambda: None
    )
    for name, rank in product(["model.0", "model.2"], [2, 4]):
        choice = Form(LOW_RANK, rank)
        _, layer = next(in_order.fit_in_order(graph, batches, sensitivity, {name: choice}, {}))
        assert 0.5 < harms[name][choice] / held_out_divergence(graph, {name: layer}, batches) < 2


@pytest.mark.parametrize("widest", [5000, 8])
def test_inputs_in_a_subspace_are_fitted_exactly(monkeypatch, widest):
    monkeypatch.setattr(moments, "MAX_COVARIANCE_WIDTH", widest)
    dense, rows = nn.Linear(40, 30), torch.randn(640, 3) @ torch.randn(3, 40) + 5
    graph, batches, sensitivity = prepared(dense, (rows[:512],))
    ((_, layer),) = in_order.fit_in_order(
        graph, batches, sensitivity, {"model": Form(LOW_RANK, 3)}, {}
    )
    assert_close(layer(rows[512:]), dense(rows[512:]), 5e-3)


def test_masked_positions_have_no_importance():
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.mix = nn.Embedding(50, 8), nn.Linear(8, 8)

        def forward(self, tokens):
            return (self.mix(self.table(tokens)) * (tokens > 0)[..., None]).sum(1)

    tokens = torch.randint(3, (32, 6))
    _, _, sensitivity = prepared(Masked(), (tokens,))
    for found in sensitivity.values():
        assert torch.equal(found.importance[0] > 1e-8, tokens.flatten() > 0)


@given(
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
    st.integers(1, 2),
    st.integers(0, 2),
    st.integers(1, 2),
    st.sampled_from(["zeros", "reflect", "replicate", "circular"]),
)
@settings(max_examples=40)
def test_input_rows_are_what_a_conv_multiplies(kernel, stride, padding, dilation, mode):
    conv = nn.Conv2d(3, 4, kernel, stride, (padding, 1), dilation, bias=False, padding_mode=mode)
    images = torch.randn(2, 3, 7, 6)
    expected = moments.channels_last_rows(conv, conv(images))
    rows = moments.input_rows(conv, images, torch.arange(len(expected)))
    assert_close(rows @ conv.weight.flatten(1).T, expected)


options = st.lists(st.tuples(st.floats(0, 10), st.floats(0.1, 10)), min_size=1, max_size=3)


@given(st.lists(options, min_size=1, max_size=4), st.floats(0.05, 0.95))
def test_allocation_is_as_good_as_trying_every_combination(layers, share):
    harms, savings = (
        {
            str(n): {Form("cp", r): pair[side] for r, pair in enumerate(layer)}
            for n, layer in enumerate(layers)
        }
        for side in (0, 1)
    )
    needed = share * most_saved(harms, savings)
    choices = allocate(harms, savings, needed)
    every = product(*([(0, 0), *layer] for layer in layers))
    best = min(
        sum(h for h, _ in picks) for picks in every if sum(s for _, s in picks) >= 1.002 * needed
    )
    assert total(savings, choices) >= needed * (1 - 1e-9)
    assert total(harms, choices) <= best + 1e-9


@given(st.floats(0.4, 1.1), st.floats(1.1, 4))
@settings(max_examples=25)
def test_ranks_settle_on_the_whole_model_when_layer_timings_mislead(realised, wanted):
    harms = {str(n): {Form("cp", r): (n + 1) / r for r in range(1, 20)} for n in range(8)}
    savings = {name: {choice: 10 - choice.rank / 2 for choice in harms[name]} for name in harms}

    def measure(choices):
        return 100 / (100 - realised * total(savings, choices))

    choices, ratio = settle(100, wanted, harms, savings, measure)
    reachable = 100 / (100 - realised * most_saved(harms, savings))
    assert ratio == measure(choices)
    assert wanted <= ratio < 1.1 * wanted if reachable >= wanted else ratio == reachable


def test_the_estimated_drop_follows_the_true_one():
    dense = 3 * torch.randn(20_000, 10)
    labels, noisy = torch.multinomial(dense.softmax(1), 1)[:, 0], dense + torch.randn_like(dense)
    true = Estimate.of_drop(noisy.argmax(1) == labels, dense.argmax(1) == labels)
    assert true.low < classifier.TASK.drop(noisy, dense) < true.high
    assert classifier.TASK.drop(dense, dense) == 0
    assert classifier.TASK.drop(torch.randn_like(dense), 1e-3 * dense) > 15


def test_intervals_match_textbook_values():
    hits = torch.arange(100) < 80
    share, same = Estimate.of_share(hits), Estimate.of_drop(hits, hits)
    assert (share.value, share.low, share.high) == pytest.approx((80, 71.1, 86.7), abs=0.05)
    assert same.low < same.value == 0 < same.high


@pytest.mark.parametrize(
    ("time", "error", "better"), [(5, 0.01, True), (12, 0.01, False), (5, 0.3, False)]
)
def test_dense_int8_is_recommended_only_if_it_loses_on_nothing(time, error, better):
    ours = Row(
        format="litert", variant="factorized", precision="fp32", median_us=10, output_error=0.1
    )
    rival = Row(
        format="litert", variant="dense", precision="int8", median_us=time, output_error=error
    )
    assert bool(int8_verdict(ours, rival, by_size=False)) == better
