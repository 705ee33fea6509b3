"""`compress` takes a tensor train where a weight has that structure, and only there."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import pocketrank
from checks import assert_close, assert_matches
from pocketbench.host import host_runner
from pocketrank.backends import BACKENDS
from pocketrank.backends.processes import new_log
from pocketrank.compression.measure.prices import _latencies, _weights_of_forms
from pocketrank.compression.methods.tt_matrix import TTMatrix, has_train_structure
from pocketrank.compression.model_graph import ModelGraph
from pocketrank.nn import TTEmbedding, TTLinear
from pocketrank.tune.timer import Timer

QUIET = {"target": "onnx", "progress": lambda _: None, "distill_seconds": 0}


def structured(dense, rank=2):
    dense.weight.data = TTMatrix().blank(dense, rank).dense_weight().detach().clone()
    return dense


@settings(max_examples=15)
@given(st.integers(200, 600), st.integers(200, 600), st.integers(1, 4))
def test_only_a_train_shows_the_structure(rows, columns, rank):
    layer = nn.Linear(columns, rows)
    assert not has_train_structure(layer)
    layer.weight.data = torch.randn(rows, rank) @ torch.randn(rank, columns) + layer.weight.data
    assert not has_train_structure(layer)
    assert has_train_structure(structured(nn.Linear(512, 64 * (1 + rows % 8)), rank))


def test_a_linear_layer_that_no_low_rank_fits():
    model, rows = nn.Sequential(structured(nn.Linear(512, 300))), torch.randn(80, 512)
    result = pocketrank.compress(model, [rows[8:]], size_ratio=3, **QUIET)
    assert isinstance(result[0], TTLinear)
    assert_close(result(rows[:8]), model(rows[:8]), 0.01)


@pytest.mark.parametrize(
    ("name", "int8"),
    [("litert", None), ("onnx", "dynamic"), ("litert", "static"), ("executorch", "static")],
)
def test_a_train_is_timed_in_the_runtime(name, int8):
    (site,) = ModelGraph(structured(nn.Linear(512, 512)), (torch.randn(2, 512),)).sites.values()
    timer = Timer(BACKENDS[name], host_runner(), new_log(), int8)
    dense, times = _latencies(site, _weights_of_forms(site), timer)
    assert dense > 0 and times["tt-matrix", 1] > 0 and times["tt-matrix", 2] > 0


def test_an_embedding(tmp_path):
    model, tokens = nn.Sequential(structured(nn.Embedding(1000, 64))), torch.randint(1000, (80, 9))
    result = pocketrank.compress(model, [tokens[8:]], size_ratio=4, **QUIET)
    assert isinstance(result[0], TTEmbedding)
    bundle = pocketrank.export(result, tokens[:1], tmp_path, "onnx")
    assert_matches(bundle, model, [tokens[1:2]], ["onnx"], 0.01)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1000, 16, batch_first=True)
        self.lstm.weight_ih_l0.data = structured(nn.Linear(1000, 64)).weight.data

    def forward(self, steps):
        return self.lstm(steps)[0]


def test_an_lstm_is_distilled_and_saved_with_its_train(tmp_path):
    model, steps = Reader(), torch.randn(80, 3, 1000)
    result = pocketrank.compress(model, [steps[8:]], size_ratio=5, **QUIET | {"distill_seconds": 1})
    assert isinstance(result.lstm.input_map, TTLinear)
    assert_close(result(steps[:8]), model(steps[:8]), 0.02)
    pocketrank.save(result, tmp_path / "model")
    assert torch.equal(pocketrank.load(tmp_path / "model", model)(steps), result(steps))
