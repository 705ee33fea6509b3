"""Models, inputs and weights, as users name and save them."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn

import pocketrank
from pocketrank import PocketError
from pocketrank.models.inputs import parse_input
from pocketrank.models.source import load_source
from pocketrank.models.weights import load_weights


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=5),
    st.sampled_from(["x", "X", ",", ", ", " x ", "\u00d7"]),
    st.sampled_from(["{}", "[{}]", "({})", " {} "]),
    st.sampled_from(["float32", "int64", "int32", "bool"]),
)
def test_shapes_as_people_type_them(shape, separator, frame, dtype):
    tensor = parse_input(frame.format(separator.join(map(str, shape))) + f":{dtype}")
    assert (list(tensor.shape), tensor.dtype) == (shape, getattr(torch, dtype))


@pytest.mark.parametrize(
    "text", ["", "1x", "1x0", "-1x3", "1.5", "1x3:complex", "99999x99999", "no.npy"]
)
def test_a_bad_input_is_named(text):
    with pytest.raises(PocketError, match=re.escape(text or "''")):
        parse_input(text)


def test_an_npy_file_in_any_order_and_byte_order(tmp_path):
    values = np.arange(6).reshape(2, 3)
    np.save(tmp_path / "x.npy", np.asfortranarray(values.astype(">f4")))
    assert parse_input(str(tmp_path / "x.npy")).tolist() == values.tolist()


SAVERS = {
    "plain.pt": torch.save,
    "model.safetensors": save_file,
    "lightning.ckpt": lambda s, p: torch.save(
        {"state_dict": {f"model.{k}": v for k, v in s.items()}}, p
    ),
    "ddp.pth": lambda s, p: torch.save(
        {"epoch": 3, "model": {f"module.{k}": v for k, v in s.items()}}, p
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_checkpoints_as_people_save_them(name, tmp_path):
    trained, model = nn.Linear(3, 2), nn.Linear(3, 2)
    SAVERS[name](trained.state_dict(), tmp_path / name)
    load_weights(model, tmp_path / name)
    assert torch.equal(model.weight, trained.weight) and torch.equal(model.bias, trained.bias)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (nn.Linear(4, 2).state_dict(), r"wrong shape for weight \(\[2, 4\], not \[2, 3\]\)"),
        (nn.Linear(3, 2, bias=False).state_dict(), "lacks bias"),
        (nn.Linear(3, 2), "state_dict"),
        ([1, 2], "no state dict"),
    ],
)
def test_the_wrong_weights_are_refused(content, message, tmp_path):
    torch.save(content, tmp_path / "weights.pt")
    with pytest.raises(PocketError, match=message):
        load_weights(nn.Linear(3, 2), tmp_path / "weights.pt")


@pytest.mark.parametrize("spec", ["nets.py:net", "nets.py:Net", "nets.py:with_inputs", "nets:Net"])
def test_a_model_from_code(spec, tmp_path, monkeypatch):
    (tmp_path / "nets.py").write_text(
        "import torch\n"
        "class Net(torch.nn.ReLU): pass\n"
        "net = Net()\n"
        "def with_inputs(): return net, (torch.ones(5),)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    source = load_source(spec)
    assert isinstance(source.model, nn.ReLU)
    assert (source.inputs is not None) == spec.endswith("inputs")


def test_a_pt2_file_knows_its_inputs(tmp_path):
    torch.export.save(torch.export.export(nn.Linear(3, 2), (torch.ones(4, 3),)), tmp_path / "m.pt2")
    assert load_source(str(tmp_path / "m.pt2")).require_inputs()[0].shape == (4, 3)


def test_a_timm_model_knows_its_input_and_labels(tmp_path):
    import timm

    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.pt")
    source = load_source("timm:test_resnet", weights=tmp_path / "weights.pt")
    assert source.require_inputs()[0].shape == (1, 3, 160, 160)
    assert source.image_classifier.labels[0].startswith("tench")


def test_a_transformers_model_knows_its_inputs(tmp_path):
    import transformers

    config = transformers.DistilBertConfig(
        vocab_size=50, dim=8, n_layers=1, n_heads=2, hidden_dim=8
    )
    transformers.DistilBertForSequenceClassification(config).save_pretrained(tmp_path)
    source = load_source(f"hf:{tmp_path}")
    assert source.model(*source.require_inputs()).shape == (1, 2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [("model.pth", "MODEL is"), ("gone.py:net", "does not exist"), ("math:pi", "not float")],
)
def test_a_bad_model_is_named(spec, message):
    with pytest.raises(PocketError, match=message):
        load_source(spec)


class Custom(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 16)

    def forward(self, x):
        return self.layer(x)


def test_a_saved_model_alone_or_as_weights(tmp_path):
    model, path, x = Custom(), tmp_path / "small.safetensors", torch.randn(2, 16)
    model.layer = pocketrank.nn.LowRankLinear(16, 16, 2)
    pocketrank.save(model.layer, path)
    assert torch.equal(load_source(str(path)).model(x), model(x))
    pocketrank.save(model, path)
    assert torch.equal(load_source(f"{__file__}:Custom", weights=path).model(x), model(x))
    with pytest.raises(pocketrank.PocketError, match=r"holds no code.*--weights"):
        load_source(str(path))
