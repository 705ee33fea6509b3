"""TT recurrent layers against torch.nn's, in PyTorch and in the runtimes."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_sequence

import pocketrank
from checks import FORMATS, assert_close, assert_matches, contents, run_file
from models import Parallel, randomized
from pocketrank.nn import TTGRU, TTLSTM, TTRNN, StreamingStep, TTEmbedding

PAIRS = {TTLSTM: nn.LSTM, TTGRU: nn.GRU, TTRNN: nn.RNN}


def with_dense_twin(kind, bias=True, **options):
    layer = randomized(kind((3, 4), (2, 3), 3, bias=bias, **options))
    dense = PAIRS[kind](12, 6, bias=bias, **options)
    state = {"weight_ih_l0": layer.dense_weight(), "weight_hh_l0": layer.hidden_map.weight}
    if bias:
        state |= {"bias_ih_l0": layer.input_map.bias, "bias_hh_l0": layer.hidden_map.bias}
    dense.load_state_dict(state)
    return layer, dense


@pytest.mark.parametrize(("kind", "weights"), [(TTGRU, 3232), (TTLSTM, 3360)])
def test_the_papers_weight_counts(kind, weights):
    layer = kind((8, 20, 20, 18), (4, 4, 4, 4), (1, 4, 4, 4, 1))
    assert sum(core.numel() for core in layer.factors()) == weights


@settings(max_examples=40)
@given(
    st.sampled_from(list(PAIRS)),
    st.lists(st.integers(1, 4), min_size=1, max_size=2),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_calls_and_returns_as_torch_nn(kind, leading, flags):
    batch_first, bias, has_state = flags
    layer, dense = with_dense_twin(kind, bias, batch_first=batch_first)
    x = torch.randn(*leading, 12)
    state = dense(torch.randn_like(x))[1] if has_state else None
    assert_close(layer(x, state), dense(x, state))


@pytest.mark.parametrize("kind", PAIRS)
def test_packed_sequences(kind):
    layer, dense = with_dense_twin(kind)
    packed = pack_sequence([torch.randn(n, 12) for n in (2, 5, 3)], enforce_sorted=False)
    state = dense(packed)[1]
    ours, theirs = layer(packed, state), dense(packed, state)
    assert_close((ours[0].data, ours[1]), (theirs[0].data, theirs[1]))


def test_from_dense_at_full_rank_saves_and_loads(tmp_path):
    dense, x = nn.RNN(12, 6, nonlinearity="relu", batch_first=True), torch.randn(2, 5, 12)
    pocketrank.save(TTRNN.from_dense(dense, 99, (3, 4), (2, 3)), tmp_path / "rnn.safetensors")
    assert_close(pocketrank.load(tmp_path / "rnn.safetensors")(x), dense(x))
    with pytest.raises(pocketrank.PocketError, match="does not fit TTGRU"):
        TTGRU.from_dense(dense, 2, (3, 4), (2, 3))


def test_streaming_equals_the_whole_sequence_in_every_format(tmp_path):
    model = Parallel(with_dense_twin(kind, batch_first=True)[0] for kind in PAIRS)
    clips = [torch.randn(2, 12, 12) for _ in PAIRS]
    whole = pocketrank.export(model, clips, tmp_path / "whole", baseline=False, tune=False)
    assert_matches(whole, model, [torch.randn_like(clip) for clip in clips])
    assert [layer.input_shape for layer in whole.manifest.layers] == [[2, 12, 12]] * 3

    step = StreamingStep(model.layers[0])
    example = (clips[0][:, 0], *step.initial_state(2))
    stream = pocketrank.export(step, example, tmp_path / "stream", baseline=False, tune=False)
    for file in stream.manifest.files:
        state, outputs = step.initial_state(2), []
        for frame in clips[0].unbind(1):
            output, *state = run_file(file.format, stream.file(file.format), [frame, *state])
            outputs.append(output)
        expected = run_file(file.format, whole.file(file.format), clips)[:3]
        assert_close([torch.stack(outputs, 1), *state], expected)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-4),
        ({"dynamic_batch": True}, 1e-4),
        ({"precision": "fp16"}, 2e-2),
        ({"precision": "int8"}, 5e-2),
    ],
)
def test_core_ml_loops_over_a_long_sequence(options, tolerance, tmp_path):
    layers = [with_dense_twin(kind, batch_first=True)[0] for kind in PAIRS]
    relu = with_dense_twin(TTRNN, bias=False, nonlinearity="relu", batch_first=True)[0]
    model, clips = Parallel([*layers, relu]), [torch.randn(2, 100, 12) for _ in range(4)]
    if options.get("precision") == "int8":
        options = options | {"calibration": [tuple(torch.randn(16, 100, 12) for _ in clips)]}
    bundle = pocketrank.export(model, clips, tmp_path, ["coreml"], baseline=False, **options)
    batch = 3 if "dynamic_batch" in options else 2
    unseen = [torch.randn(batch, 100, 12) for _ in clips]
    assert_matches(bundle, model, unseen, ["coreml"], tolerance)
    names = [op.name for op in contents(bundle, bundle.manifest.files[0]).ops]
    assert names.count("while_loop") == 4


class Tagger(nn.Module):
    """An embedding's index arithmetic, then every kind of loop."""

    def __init__(self):
        super().__init__()
        self.table = TTEmbedding.from_dense(nn.Embedding(200, 12), 4)
        self.ours = TTGRU((3, 4), (4, 6), 3, batch_first=True)
        self.lstm = nn.LSTM(24, 24, batch_first=True)
        self.rnn = nn.RNN(24, 8, batch_first=True, bidirectional=True)

    def forward(self, ids):
        return self.rnn(self.lstm(self.ours(self.table(ids))[0])[0])[0]


@pytest.mark.parametrize("format_name", FORMATS)
def test_recurrent_layers_in_int8(format_name, tmp_path):
    model, ids = Tagger().eval(), torch.randint(200, (2, 1, 40))
    options = {"baseline": False, "tune": False, "calibration": [torch.randint(200, (16, 40))]}
    bundle = pocketrank.export(model, (ids[0],), tmp_path, [format_name], "int8", **options)
    assert_matches(bundle, model, [ids[1]], [format_name], 0.05)


@pytest.mark.parametrize("format_name", FORMATS)
def test_recurrent_layers_with_a_dynamic_batch(format_name, tmp_path):
    model, options = Tagger().eval(), {"baseline": False, "dynamic_batch": True, "tune": False}
    bundle = pocketrank.export(
        model, torch.randint(200, (1, 9)), tmp_path, [format_name], **options
    )
    for batch in (1, 5):
        assert_matches(bundle, model, [torch.randint(200, (batch, 9))], [format_name])
