"""Neither a saved model nor a hub's folder can make pocketrank run code."""

import json

import pytest
import torch
from safetensors.torch import save_file

import pocketrank
from pocketrank import PocketError
from pocketrank.models.source import load_source


@pytest.fixture(autouse=True)
def code_that_must_not_run(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("builtins.input", lambda _: "y")
    yield
    assert not (tmp_path / "ran").exists()


def saved(**fields):
    header = {"format_version": 1, "source": None, "whole": None, "layers": {}, "training": False}
    weights = {"weight": torch.ones(1, 1)}
    save_file(weights, "m.safetensors", {"pocketrank": json.dumps(header | fields)})
    return "m.safetensors"


@pytest.mark.parametrize(
    "source", ["mine.py:build", "mine:build", "m.pt2", "m.safetensors", ["mine:build"], 7]
)
def test_the_source_in_a_header_is_never_run(source):
    with pytest.raises(PocketError, match=r"Name the model, and add --weights m\.safetensors"):
        load_source(saved(source=source))
    with pytest.raises(PocketError, match=r"load\(path, model\)"):
        pocketrank.load("m.safetensors")
    model = pocketrank.load("m.safetensors", torch.nn.Linear(1, 1, bias=False))
    assert model.weight.item() == 1


@pytest.mark.parametrize("kind", ["mine.build", "torch.load", "torch.nn.modules.mine"])
def test_a_stored_structure_names_only_known_layers(kind):
    layer = {"class": kind, "arguments": {}}
    with pytest.raises(PocketError, match="unknown"):
        load_source(saved(whole=layer))
    with pytest.raises(PocketError, match="unknown"):
        load_source("torch.nn:ReLU", weights=saved(layers={"": layer}))


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}},
        {"model_type": "bert", "architectures": ["Mine"], "auto_map": {"AutoModel": "mine.Mine"}},
        {"model_type": "bert", "architectures": ["AutoTokenizer"]},
        {"model_type": "bert", "architectures": ["pipeline"]},
    ],
)
def test_a_hubs_code_is_never_run(config, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    for spec in (f"hf:{tmp_path}", saved(source=f"hf:{tmp_path}")):
        with pytest.raises(PocketError, match="runs no code from a hub"):
            load_source(spec)
