import json
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn

import pocketrank
from pocketrank import PocketError
from pocketrank.nn import CPConv2d, LowRankEmbedding, LowRankLinear, TTConv2d, TTLinear


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.body, self.head = nn.Embedding(9, 6), nn.Linear(6, 6), nn.Linear(6, 9)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.body(self.table(tokens)))


def test_clipped_ranks_are_reported_and_reload_in_a_new_process(tmp_path):
    layer = TTLinear.from_dense(nn.Linear(4536, 100), 10, (2, 2, 2, 567), (2, 2, 5, 5))
    assert layer.ranks == (1, 4, 10, 10, 1)
    assert "ranks=(1, 4, 10, 10, 1)" in repr(layer)
    pocketrank.save(layer, tmp_path / "layer.safetensors")
    script = (
        "import json, sys, torch, pocketrank; layer = pocketrank.load(sys.argv[1]);"
        "print(json.dumps([layer.ranks, layer(torch.ones(4536)).tolist()]))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "layer.safetensors"]
    )
    ranks, output = json.loads(printed)
    assert ranks == [1, 4, 10, 10, 1]
    torch.testing.assert_close(torch.tensor(output), layer(torch.ones(4536)))


def test_standard_layers_reload_without_the_model(tmp_path):
    relu = nn.ReLU()
    model = nn.Sequential(
        CPConv2d(3, 8, (3, 5), 4, stride=(2, 1), padding=(1, 2), padding_mode="reflect"),
        nn.BatchNorm2d(8),
        relu,
        nn.Sequential(TTConv2d(8, 8, 3, 4, padding="same", bias=False), nn.MaxPool2d(2), relu),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.LayerNorm(8),
        nn.Linear(8, 2, bias=False),
    ).double()
    images = torch.randn(2, 3, 12, 12).double()
    model(images)
    pocketrank.save(model.eval(), tmp_path / "model")
    assert torch.equal(pocketrank.load(tmp_path / "model")(images), model(images))


def test_a_class_of_the_users_own_is_passed_in_and_left_unchanged(tmp_path):
    model, skeleton, tokens = Tied(), Tied(), torch.arange(9)
    model.body = LowRankLinear.from_dense(model.body, 2)
    pocketrank.save(model, tmp_path / "model")
    with pytest.raises(PocketError, match=r"load\(path, model\)"):
        pocketrank.load(tmp_path / "model")
    loaded = pocketrank.load(tmp_path / "model", skeleton)
    assert torch.equal(loaded(tokens), model(tokens))
    assert loaded.head.weight is loaded.table.weight
    assert type(skeleton.body) is nn.Linear
    with pytest.raises(PocketError, match="does not fit"):
        pocketrank.load(tmp_path / "model", nn.Linear(2, 2))


def test_a_timm_model_is_rebuilt_from_its_name(tmp_path):
    model = pytest.importorskip("timm").create_model("test_resnet").eval()
    model.fc = LowRankLinear.from_dense(model.fc, 4)
    pocketrank.save(model, tmp_path / "model", source="timm:test_resnet")
    images = torch.randn(1, 3, 32, 32)
    assert torch.equal(pocketrank.load(tmp_path / "model")(images), model(images))


def write_by_hand(path, version=1, kind="pocketrank.nn.LowRankEmbedding"):
    arguments = {"num_embeddings": 2, "embedding_dim": 2, "rank": 1, "padding_idx": None}
    header = {"format_version": version, "source": None, "layers": {}, "training": False}
    header["whole"] = {"class": kind, "arguments": arguments}
    weights = {"table.weight": [[1.0], [2.0]], "expand.weight": [[3.0], [4.0]]}
    tensors = {name: torch.tensor(values) for name, values in weights.items()}
    save_file(tensors, path, {"pocketrank": json.dumps(header)})
    return path


def test_format_version_1_opens(tmp_path):
    layer = pocketrank.load(write_by_hand(tmp_path / "model"))
    assert isinstance(layer, LowRankEmbedding)
    assert layer(torch.tensor(1)).tolist() == [6, 8]


def test_other_files_are_refused_with_the_cause(tmp_path):
    with pytest.raises(PocketError, match="Upgrade"):
        pocketrank.load(write_by_hand(tmp_path / "newer", version=2))
    with pytest.raises(PocketError, match="unknown"):
        pocketrank.load(write_by_hand(tmp_path / "foreign", kind="pathlib.Path"))
    whole = write_by_hand(tmp_path / "cut").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-3])
    torch.save(nn.Linear(2, 2), tmp_path / "pickled")
    for name in ("cut", "pickled", "absent"):
        with pytest.raises(PocketError, match="Cannot read"):
            pocketrank.load(tmp_path / name)


def untracked_norm():
    norm = nn.BatchNorm1d(4)
    norm.track_running_stats = False
    return norm


STOCK_LAYERS = {
    "lstm": lambda: nn.LSTM(4, 6, 2, bias=False, batch_first=True, bidirectional=True, proj_size=3),
    "gru": lambda: nn.GRU(4, 3),
    "rnn": lambda: nn.RNN(4, 3, nonlinearity="relu"),
    "hardtanh": lambda: nn.Hardtanh(-0.2, 0.3),
    "relu6": nn.ReLU6,
    "prelu": lambda: nn.PReLU(4),
    "softplus": lambda: nn.Softplus(2, 3),
    "encoder": lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True), 2
    ),
    "upsample": lambda: nn.Upsample(scale_factor=1.5, mode="linear"),
    "transposed": lambda: nn.ConvTranspose1d(4, 2, 3, 2, output_padding=1, groups=2),
    "unflatten": lambda: nn.Unflatten(2, (2, 2)),
    "rms": lambda: nn.RMSNorm(4),
    "group": lambda: nn.GroupNorm(2, 4),
    "layer norm": lambda: nn.LayerNorm(4, bias=False),
    "untracked": untracked_norm,
}


@pytest.mark.parametrize("name", STOCK_LAYERS)
def test_a_bare_stock_layer_reloads(name, tmp_path):
    layer, x = STOCK_LAYERS[name]().eval(), torch.randn(2, 4, 4)
    pocketrank.save(layer, tmp_path / "layer")
    loaded = pocketrank.load(tmp_path / "layer")
    assert repr(loaded) == repr(layer)
    torch.testing.assert_close(loaded(x), layer(x), rtol=0, atol=0)


class Row(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return self.layers(x)


def traits(model):
    weights = [weight for _, weight in model.named_parameters(remove_duplicate=False)]
    parts = [part for _, part in model.named_modules(remove_duplicate=False)]
    sharing = [[one is other for other in kind] for kind in (weights, parts) for one in kind]
    return sharing, [w.requires_grad for w in weights], [part.training for part in parts]


@settings(max_examples=30)
@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=5),
    st.sets(st.integers(0, 3)),
    st.sampled_from([None, "apart", "shared", "tied"]),
)
def test_shared_tied_and_frozen_layers_stay_so(tmp_path_factory, order, frozen, skeleton_kind):
    pool = [nn.Linear(3, 3), nn.Linear(3, 3), LowRankLinear(3, 3, 2), nn.BatchNorm1d(3)]
    pool[1].weight = pool[0].weight
    for place in frozen:
        pool[place].requires_grad_(False).eval()
    model, skeleton = Row(pool[place] for place in order), None
    if skeleton_kind is None:
        model = model.layers
    else:
        first, layers = nn.Linear(3, 3), [nn.Linear(3, 3) for _ in order]
        for layer in layers if skeleton_kind == "tied" else ():
            layer.weight, layer.bias = first.weight, first.bias
        layers = [first] * len(order) if skeleton_kind == "shared" else layers
        skeleton = Row(nn.BatchNorm1d(3) if p == 3 else layers[n] for n, p in enumerate(order))
    path, x = tmp_path_factory.mktemp("saved") / "model", torch.randn(4, 3)
    pocketrank.save(model, path)
    loaded = pocketrank.load(path, skeleton)
    assert traits(loaded) == traits(model)
    assert torch.equal(loaded(x), model(x))


def test_a_header_cannot_ask_for_more_weights_than_the_file_holds(tmp_path):
    huge = {"class": "torch.nn.Linear", "arguments": {"in_features": 10**7, "out_features": 10**7}}
    header = {"format_version": 1, "whole": huge, "layers": {}, "training": False}
    save_file({"weight": torch.ones(1)}, tmp_path / "model", {"pocketrank": json.dumps(header)})
    with pytest.raises(PocketError, match="more weights than it holds"):
        pocketrank.load(tmp_path / "model")
