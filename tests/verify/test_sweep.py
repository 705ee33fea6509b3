"""A few draws of benchmarks/sweep.py, and the spellings against the operations they replace."""

import pytest
import torch

import pocketrank
from pocketrank.capture.program import capture
from pocketrank.spellings import SPELLINGS, respell
from sweep import Outcome, check, check_draw, compare
from sweep_models import side_by_side
from sweep_pool import ANY_SHAPE, POOLS


@pytest.mark.parametrize("seed", [0, 2, 4, 5])
def test_a_drawn_model_gives_no_wrong_file(seed):
    _, outcome = check_draw(seed, [])
    assert outcome == Outcome(outcome.files, outcome.compared) and outcome.compared


def test_the_sweep_notices_a_wrong_file(tmp_path):
    drawn = side_by_side("sequence", ["linear"])
    assert not check(drawn, ["onnx"]).wrong
    bundle = pocketrank.export(drawn.model, drawn.inputs(2, "usual"), tmp_path, "onnx")
    drawn.model.layers[0].weight.data *= 1.001
    assert compare(bundle, drawn, {}).wrong


@pytest.mark.parametrize("pool", POOLS)
def test_every_spelling_computes_what_pytorch_does(pool):
    names = [name for name in POOLS[pool] if pool == "sequence" or name not in ANY_SHAPE]
    drawn = side_by_side(pool, names)
    module = capture(drawn.model, drawn.inputs(2, "usual")).trace.module
    x = drawn.inputs(2, "sparse")[0]
    before = module(x)
    respell(module, SPELLINGS)
    assert sum(getattr(n.target, "__name__", "") == "respelled" for n in module.graph.nodes) > 20
    for name, actual, expected in zip(names, module(x), before, strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, msg=name)
