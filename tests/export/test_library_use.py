"""The library inside a user's program: threads, forks, large models and lowered modules."""

import json
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch
from torch import nn

import pocketrank
from checks import assert_close, run_file
from pocketbench.host import host_runner
from pocketbench.protocol import ModelResult, Result
from pocketrank import PocketError, memory
from pocketrank.backends import backend_named
from pocketrank.exclusive import exclusive
from pocketrank.models.source import load_source
from pocketrank.nn import LowRankLinear
from pocketrank.tune.timer import Timer


def export_and_lower(out):
    model, x = LowRankLinear(8, 8, 2), torch.randn(2, 8)
    bundle = pocketrank.export(model, (x,), out, "onnx", tune=False, baseline=False)
    torch.ones(500, 500).exp().sum()  # Large enough for PyTorch to use its threads.
    with torch.no_grad():
        assert_close(run_file("onnx", bundle.file("onnx"), (x,))[0], model(x))
        assert_close(pocketrank.lower(model, (x,))(x), model(x))


def in_fork(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode


def test_eight_exports_on_four_threads(tmp_path):
    streams = sys.stdout, sys.stderr
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(export_and_lower, [tmp_path / str(number) for number in range(8)]))
    assert (sys.stdout, sys.stderr) == streams


def test_an_export_in_a_forked_child_and_then_in_the_parent(tmp_path):
    torch.set_num_threads(2)
    try:
        export_and_lower(tmp_path / "before")
        assert in_fork(export_and_lower, tmp_path / "child") == 0
    finally:
        torch.set_num_threads(1)
    export_and_lower(tmp_path / "after")


def test_a_fork_in_the_middle_of_another_threads_call_is_refused():
    began, may_end = Event(), Event()

    def lower():
        with pytest.raises(PocketError, match="spawn"):
            pocketrank.lower(nn.ReLU(), torch.ones(1))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(exclusive(lambda: (began.set(), may_end.wait())))
        began.wait()
        status = in_fork(lower)
        may_end.set()
    assert status == 0


class Pair(nn.Module):
    def forward(self, batch, scale=1, shift=None):
        return (batch["a"] - batch["b"]) * scale + shift


def test_a_lowered_model_binds_by_name_and_checks_shapes():
    a, b, shift = torch.randn(3, 4, 6, 2)
    lowered = pocketrank.lower(Pair(), ({"a": a, "b": b}, 2, shift), dynamic_batch=True)
    expected = (a - b) * 2 + shift
    assert_close(lowered({"b": b, "a": a}, 2, shift), expected)
    assert_close(lowered(shift=shift[:3], scale=2, batch={"b": b[:3], "a": a[:3]}), expected[:3])
    wrong = {
        r"batch\['b'\] must have the shape \[4, 6, 2\], not \[6, 4, 2\]": (b.transpose(0, 1), 2),
        r"not \[4, 12\]": (b.flatten(1), 2),
        "scale was fixed at 2": (b, 3),
        "must be a tensor": (None, 2),
    }
    for message, (given, scale) in wrong.items():
        with pytest.raises(PocketError, match=message):
            lowered({"a": a, "b": given}, scale, shift)
    with pytest.raises(PocketError, match=r"takes batch\['a'\], batch\['b'\].*given.*'c'"):
        lowered({"a": a, "c": b}, 2, shift)
    with pytest.raises(PocketError, match=r"takes .*scale, and was given"):
        lowered({"a": a, "b": b}, shift=shift)


class NeverCopied(nn.Linear):
    def __deepcopy__(self, memo):
        pytest.fail("The model was copied.")


def test_a_model_over_the_limit_is_refused_before_it_is_copied(tmp_path):
    model = NeverCopied(24_000, 24_000, device="meta", dtype=torch.float16)
    with pytest.raises(PocketError, match=r"2\.15 GiB as fp32, and the limit is 2 GiB"):
        pocketrank.export(model, torch.ones(1, 24_000), tmp_path, "onnx")


def test_shared_weights_count_once():
    model = nn.Sequential(*(nn.Linear(5, 5, bias=False) for _ in range(3)))
    model[1].weight, model[2].weight = model[0].weight, nn.Parameter(model[0].weight.T)
    model.table = torch.ones(10, dtype=torch.uint8)
    assert memory.bytes_as_fp32(model) == 110


def test_a_file_or_a_hubs_model_over_the_limit_is_refused_before_it_is_loaded(
    tmp_path, monkeypatch
):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert", "vocab_size": 10**6}))
    with pytest.raises(PocketError, match="limit is 2 GiB"):
        load_source(f"hf:{tmp_path}")
    model = nn.Linear(5, 5)
    pocketrank.save(model, tmp_path / "m.safetensors")
    torch.export.save(torch.export.export(model, (torch.ones(5),)), tmp_path / "m.pt2")
    monkeypatch.setattr(memory, "MAX_MODEL_BYTES", 119)
    for name in ("m.safetensors", "m.pt2"):
        with pytest.raises(PocketError, match="the limit is"):
            load_source(str(tmp_path / name))


@pytest.mark.parametrize("warnings", [[], ["Other programs kept this computer busy."]])
def test_only_undisturbed_timings_are_cached(warnings, tmp_path, monkeypatch):
    monkeypatch.setenv("POCKETRANK_CACHE", str(tmp_path))
    clock = iter(range(1, 9))

    def measure(*_):
        models = [ModelResult(rounds_us=[[next(clock)]])]
        return Result(models=models, runtime_versions={}, peak_memory_bytes=0, warnings=warnings)

    monkeypatch.setattr(Timer, "_measure", measure)
    timer = Timer(backend_named("onnx"), host_runner(), tmp_path / "log")
    assert [timer.microseconds([[]]) for _ in range(2)] == [[1], [2 if warnings else 1]]
    for entry in tmp_path.glob("timings/*"):
        entry.write_text("[1, 1]")
        assert timer.microseconds([[]]) == [2]
