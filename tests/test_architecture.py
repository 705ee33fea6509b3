"""The steps in docs/architecture.md are true, and the code keeps to that page's rules."""

import ast
import re
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import pocketbench
import pocketrank
from pocketbench.formats import FORMATS
from pocketrank import tasks
from pocketrank.capture.program import capture
from pocketrank.capture.pruning import prune
from pocketrank.compression import methods
from pocketrank.lowering.interface import Interface
from pocketrank.lowering.model import lower_program
from pocketrank.quantize.prepare import separate_biases
from pocketrank.quantize.schemes import SCHEMES

PAGE = Path(__file__).parents[1] / "docs/architecture.md"
QUIET = {"target": "onnx", "distill_seconds": 0, "progress": str}


@pytest.fixture
def add_file(tmp_path, monkeypatch):
    """Puts the page's example under a heading into a package, as a new file."""
    added = []

    def add(package, heading):
        section = PAGE.read_text(encoding="utf-8").split(f"## {heading}\n")[1]
        (tmp_path / "toy.py").write_text(re.search(r"```python\n(.*?)```", section, re.S)[1])
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
        added.append(f"{package.__name__}.toy")

    yield add
    for name in added:
        del sys.modules[name]


def test_a_method_is_one_file(add_file, tmp_path):
    add_file(methods, "Adding a compression method")
    model, rows = nn.Sequential(nn.Linear(64, 64)), torch.randn(400, 64)
    # Only the first 16 inputs count, and all of them do, so no low rank is as small and as good.
    model[0].weight.data[:, 16:] = 0
    compressed = pocketrank.compress(model, [rows], size_ratio=2.5, **QUIET)
    assert type(compressed[0]) is nn.Sequential
    torch.testing.assert_close(compressed(rows), model(rows), atol=1e-3, rtol=0)
    pocketrank.save(compressed, tmp_path / "model.safetensors")
    assert torch.equal(pocketrank.load(tmp_path / "model.safetensors")(rows), compressed(rows))


def test_a_task_is_one_file(add_file, tmp_path):
    model, rows = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 8)), torch.randn(200, 5, 64)
    export = {"to": "onnx", "precision": "int8", "calibration": [rows], "baseline": False}
    with pytest.raises(pocketrank.PocketError, match="no task 'tagger'"):
        pocketrank.export(model, rows[:1], tmp_path / "out", task="tagger", **export)
    add_file(tasks, "Adding a task")
    plain = pocketrank.export(model, rows[:1], tmp_path / "out", **export)
    tagged = pocketrank.export(
        model, rows[:1], tmp_path / "out", task="tagger", max_drop=5, **export
    )
    assert plain.manifest.files[0].estimated_drop is None
    assert 0 < tagged.manifest.files[0].estimated_drop <= 5


class Ending(nn.Module):
    def __init__(self, end):
        super().__init__()
        self.linear, self.end = nn.Linear(8, 8), end

    def forward(self, x):
        return self.end(self.linear(x))


@pytest.mark.parametrize(
    ("end", "task"),
    [
        (lambda x: x[:, 0], "classifier"),
        (lambda x: x.mean(1).softmax(1), "classifier"),
        (lambda x: x.relu().mean(1), "classifier"),
        (lambda x: x, "plain"),
        (lambda x: nn.functional.normalize(x[:, 0]), "plain"),
        (lambda x: nn.functional.layer_norm(x, [8])[:, 0], "plain"),
        (lambda x: x.sum(1) / (x > 0).sum(1).clamp(min=1), "plain"),
        (lambda x: x.argmax(2), "plain"),
    ],
)
def test_embeddings_are_not_taken_for_class_scores(end, task):
    trace = capture(Ending(end), torch.randn(2, 3, 8)).trace.module
    assert [found.name for found in tasks.output_tasks(trace)] == [task]
    assert tasks.output_tasks(trace, "classifier")[0].name == "classifier"


def test_a_pass_refuses_a_graph_that_lacks_what_it_needs():
    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2))
    lowered = lower_program(capture(model, torch.ones(1, 2, 3, 3)), {}, Interface())
    for run, lack in ((separate_biases, "has_folded_norms"), (prune, "has_shapes")):
        with pytest.raises(AssertionError, match=lack):
            run(lowered)


def names_tested_in(path):
    """The strings that a file compares with, or uses as keys."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        kinds = ast.Compare, ast.Subscript, ast.Dict, ast.MatchValue
        is_type = isinstance(node, ast.Subscript) and getattr(node.value, "id", "") == "Literal"
        if isinstance(node, kinds) and not is_type:
            for part in ast.iter_child_nodes(node):
                for leaf in getattr(part, "elts", [part]):
                    yield getattr(leaf, "value", None)


@pytest.mark.parametrize("names", [FORMATS, SCHEMES], ids=["backend", "precision"])
def test_no_code_outside_a_backend_tests_a_name(names):
    roots = [Path(package.__file__).parent for package in (pocketrank, pocketbench)]
    files = [path for root in roots for path in root.rglob("*.py")]
    shared = [path for path in files if not {*FORMATS, "engines"} & {*path.parts}]
    assert len(shared) > 100
    assert [path.name for path in shared if {*names} & {*names_tested_in(path)}] == []
