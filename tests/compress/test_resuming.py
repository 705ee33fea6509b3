"""What `compress` must not take for granted: an earlier run's work, and layers without hooks."""

import pytest
import torch
from torch import nn

from checks import assert_close
from pocketrank import PocketError
from pocketrank.compression.api import settings_for
from pocketrank.compression.calibration import Calibration
from pocketrank.compression.checkpoint import Checkpoint
from pocketrank.compression.goal import Goal
from pocketrank.compression.model_graph import ModelGraph
from pocketrank.compression.pipeline import Compression
from pocketrank.nn import LowRankLinear

CPU = torch.device("cpu")


class Scaled(nn.Module):
    def __init__(self, buffer=1.0, attribute=1.0, listed=1.0, number=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(4, 4)
        self.register_buffer("buffer", torch.full((4,), buffer), persistent=False)
        self.attribute, self.listed = torch.full((4,), attribute), [torch.full((4,), listed)]
        self.number = number

    def forward(self, x):
        return self.layer(x * self.buffer * self.attribute * self.listed[0] * self.number)


def test_any_change_starts_afresh(tmp_path):
    rows, settings = torch.randn(8, 4), settings_for(Goal(None, 2.0, None), "onnx")

    def folder(model, aside=rows, batch=2):
        data = Calibration((rows,), (aside,), batch)
        return Compression(model, data, (rows[:1],), settings, tmp_path, str).checkpoint.folder

    changed = [
        folder(Scaled(**{name: 1.0001})) for name in ("buffer", "attribute", "listed", "number")
    ]
    changed += [folder(Scaled(), aside=-rows), folder(Scaled(), batch=4), folder(Scaled())]
    assert len(set(changed)) == len(changed)
    assert folder(Scaled()) == changed[-1]


DAMAGES = {
    "weights": lambda content, _: content[:-1] + bytes([content[-1] ^ 1]),
    "facts": lambda content, _: content.replace(b"0.25", b"0.75"),
    "cut": lambda content, _: content[:-4],
    "empty": lambda content, _: b"",
    "another part": lambda _, other: other,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_part_starts_afresh(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("POCKETRANK_CACHE", str(tmp_path))
    checkpoint = Checkpoint("settings", [])
    checkpoint.put("choices", 7)
    checkpoint.put("distilled", 0.25, {"layer": LowRankLinear(4, 4, 2)})
    assert Checkpoint("settings", []).get("distilled", CPU)[0] == 0.25
    part, other = checkpoint.folder / "distilled", checkpoint.folder / "choices"
    part.write_bytes(DAMAGES[damage](part.read_bytes(), other.read_bytes()))
    assert checkpoint.get("distilled", CPU) is None
    assert Checkpoint("settings", []).get("choices", CPU) is None


def test_a_cache_that_fails_midway_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("POCKETRANK_CACHE", str(tmp_path))
    checkpoint = Checkpoint("settings", [])
    checkpoint.folder.touch()
    with pytest.raises(PocketError, match="POCKETRANK_CACHE"):
        checkpoint.put("choices", 7)


class ReadsStatistics(nn.Sequential):
    def forward(self, x):
        return super().forward(x) + self[1].running_var[:, None, None]


def test_a_batch_norm_is_folded_only_if_nothing_else_sees_it():
    def block(kind=nn.Sequential):
        norm = nn.BatchNorm2d(2)
        nn.init.uniform_(norm.running_var, 2, 3)
        return kind(nn.Sequential(nn.Conv2d(2, 2, 1)), norm)

    model = nn.Sequential(*(block() for _ in range(9)), block(ReadsStatistics)).eval()
    model[1].register_forward_hook(lambda _, __, y: y + 1)
    model[2][1].register_forward_hook(lambda _, __, y: y * 2)
    model[3][1].register_forward_hook(lambda *_: None)
    model[4][1].register_forward_pre_hook(lambda *_: None)
    model[5][0][0].register_forward_hook(lambda _, __, y: y * 2)
    model[6][0][0].register_forward_pre_hook(lambda _, x: x[0] + 1)
    model[7][0].register_forward_hook(lambda *_: None)
    model[8][1].forward = torch.tanh
    x = torch.randn(2, 2, 3, 3)
    with torch.no_grad():
        folded = ModelGraph(model, (x,)).assembled({})
        assert [type(part[1]) is nn.Identity for part in folded] == [True] * 2 + [False] * 8
        assert_close(folded(x), model(x))
