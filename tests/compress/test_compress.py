import copy
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import pocketbench
import pocketrank
from checks import assert_close, run_file
from pocketrank import GoalOutOfReach, PocketError
from pocketrank.cli import cli
from pocketrank.compression import pipeline
from pocketrank.compression.api import compress_to_bundle, settings_for
from pocketrank.compression.goal import Goal
from pocketrank.compression.model_graph import ModelGraph
from pocketrank.data.options import ReadOptions
from pocketrank.data.reader import read_data
from pocketrank.models.source import load_source
from pocketrank.nn import CPConv2d, FactorizedLayer, LowRankEmbedding

QUIET = {"target": "onnx", "progress": lambda _: None}


@pytest.fixture(autouse=True)
def short_distillation(monkeypatch):
    monkeypatch.setattr(pipeline, "DISTILLATION_STEPS", 30)


def classifier():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 4)
    )
    model[4].weight.data *= 100
    return model


def clusters(count, seed=0):
    """Rows near a subspace of 4 dimensions."""
    basis = torch.randn(4, 256, generator=torch.Generator().manual_seed(9))
    noise = torch.randn(count, 260, generator=torch.Generator().manual_seed(seed))
    return noise[:, :4] @ basis + 0.01 * noise[:, 4:]


def agreement(model, dense):
    rows = clusters(2000, seed=1)
    return float((model(rows).argmax(1) == dense(rows).argmax(1)).float().mean())


def weights(model):
    return sum(parameter.numel() for parameter in model.parameters())


def test_the_command_writes_a_verified_bundle_and_a_true_report(tmp_path):
    model, rows, out = classifier(), clusters(200, seed=1), tmp_path / "out"
    labels = model(rows).argmax(1)
    labels[:20] = (labels[:20] + 1) % 4
    np.save(tmp_path / "calibration.npy", clusters(400))
    np.savez(tmp_path / "eval.npz", x=rows, y=labels)
    arguments = ["compress", f"{__file__}:classifier", "--size-ratio", "4", "--out", str(out)]
    arguments += ["--calibration", f"{tmp_path}/calibration.npy", "--eval", f"{tmp_path}/eval.npz"]
    result = CliRunner().invoke(cli, [*arguments, "--to", "onnx"], catch_exceptions=False)
    assert result.exit_code == 0
    report = json.loads((out / "compression.json").read_text())
    shown = {
        f"{r['variant']} {r['precision']}": r for r in report["rows"] if r["format"] == "litert"
    }
    assert list(shown) == ["dense fp32", "dense int8", "factorized fp32", "factorized int8"]
    assert all(title in result.stdout and row["median_us"] for title, row in shown.items())
    sizes = [(out / name).stat().st_size for name in ("dense/model.tflite", "model.tflite")]
    assert 4 <= report["achieved"] == sizes[0] / sizes[1] < 4.5
    assert shown["dense fp32"]["accuracy"]["value"] == 90
    loaded = pocketrank.load(out / "compressed.safetensors")
    hits = int((loaded(rows).argmax(1) == labels).sum())
    assert shown["factorized fp32"]["accuracy"]["value"] == hits / 2 > 87
    assert_close(run_file("litert", out / "model.tflite", [rows[:1]]), loaded(rows[:1]))
    page = (out / "compression.html").read_text()
    assert report["verdicts"][0] in page and "top-1 against latency" in page
    assert f"{shown['factorized fp32']['speedup']['ratio']:.2f}x" in page
    assert str(tmp_path) not in page
    assert not any(entry["failure"] for entry in pocketbench.run(out)["comparisons"])


def test_classes_in_the_wrong_order_are_refused_before_the_work(tmp_path):
    rows = clusters(200)
    np.save(tmp_path / "calibration.npy", rows + 0.01)
    np.savez(tmp_path / "eval.npz", x=rows, kind=(classifier()(rows).argmax(1) + 1) % 4)
    arguments = ["compress", f"{__file__}:classifier", "--speedup", "2", "--out", f"{tmp_path}/out"]
    arguments += ["--calibration", f"{tmp_path}/calibration.npy", "--eval", f"{tmp_path}/eval.npz"]
    result = CliRunner().invoke(cli, [*arguments, "--label-column", "kind", "--target", "onnx"])
    assert "In another order it gets 100%. Give --labels" in str(result.exception)
    assert not (tmp_path / "out").exists()


def test_an_int8_bundle_is_scored_in_each_runtime(tmp_path):
    settings = settings_for(Goal(size_ratio=2), "onnx", "int8", distill_seconds=0)
    result = compress_to_bundle(
        classifier(), [clusters(200)], tmp_path, settings, to="litert", progress=lambda _: None
    )
    assert result.report.goal_met
    assert result.bundle.manifest.precision == "int8"
    assert "set aside" in result.report.compared_on
    for name in ("onnx", "litert"):
        row = result.report.row("factorized", "int8", name)
        assert row.in_bundle
        assert 1e-3 < row.output_error < 0.1
        assert row.accuracy is None


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_model():
    model, rows, said = classifier().train(), [clusters(300)], []
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()

    def interrupt(step):
        if step.startswith("Fitting") and step.endswith("%"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pocketrank.compress(model, rows, size_ratio=3, target="onnx", progress=interrupt)
    resumed = pocketrank.compress(model, rows, size_ratio=3, target="onnx", progress=said.append)
    assert "Resuming an interrupted run" in said
    assert "Trying methods and ranks" not in said
    assert not list(Path(os.environ["POCKETRANK_CACHE"], "compress").iterdir())
    assert_close(resumed(rows[0]), pocketrank.compress(model, rows, size_ratio=3, **QUIET)(rows[0]))
    assert all(parameter.requires_grad for parameter in resumed.parameters())
    assert model.training
    assert all(torch.equal(before[key], value) for key, value in model.state_dict().items())
    assert torch.equal(state, torch.get_rng_state())


def test_distillation_that_does_harm_is_undone(monkeypatch):
    def ruin(graph, layers, *_):
        ruined = copy.deepcopy(layers)
        next(next(iter(ruined.values())).parameters()).fill_(torch.nan)
        yield 1.0, ruined

    monkeypatch.setattr(pipeline, "distil", ruin)
    model, said = classifier(), []
    result = pocketrank.compress(
        model, [clusters(300)], size_ratio=3, target="onnx", progress=said.append
    )
    assert any(line.endswith("was undone.") for line in said)
    assert agreement(result, model) > 0.97


def test_max_drop_keeps_the_answers():
    model = classifier()
    result = pocketrank.compress(model, [clusters(600)], max_drop=2, **QUIET)
    assert weights(result) < weights(model)
    assert agreement(result, model) > 0.94


def test_a_goal_out_of_reach_says_what_can_be_reached():
    with pytest.raises(GoalOutOfReach, match=r"gives \d+\.\d\dx") as caught:
        pocketrank.compress(classifier(), [clusters(64)], speedup=1e4, **QUIET)
    assert 0 < caught.value.best < 1e4


def test_weights_only_fitting_must_be_asked_for():
    model = classifier()
    with pytest.raises(PocketError, match=r"needs calibration data.*--weights-only"):
        pocketrank.compress(model, None, **QUIET)
    result = pocketrank.compress(
        model, size_ratio=3, inputs=clusters(1), weights_only=True, **QUIET
    )
    assert weights(result) <= weights(model) / 3
    best = torch.linalg.svdvals(model[2].weight)[result[2].rank :].norm()
    torch.testing.assert_close((result[2].dense_weight() - model[2].weight).norm(), best)


def test_a_pt2_file_traced_for_one_sample_compresses(tmp_path):
    model = nn.Sequential(
        nn.Unflatten(1, (16, 4, 4)), nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)
    )
    model = nn.Sequential(*model, nn.Flatten(), *classifier()).eval()
    loaded = torch.export.export(model, (clusters(1),)).module()
    result = pocketrank.compress(loaded, [clusters(200)], size_ratio=3, inputs=clusters(1), **QUIET)
    assert weights(result) <= weights(model) / 3
    row = clusters(1, seed=1)
    assert_close(result(row), model(row), 0.1)
    pocketrank.save(result, tmp_path / "model")
    assert torch.equal(pocketrank.load(tmp_path / "model", loaded)(row), result(row))


@pytest.mark.slow
def test_a_text_model_goes_from_a_tsv_file_to_a_bundle(tmp_path):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{n}" for n in range(995))]
    config = transformers.DistilBertConfig(
        vocab_size=1000, dim=64, hidden_dim=128, n_layers=1, n_heads=2, max_position_embeddings=16
    )
    transformers.DistilBertForSequenceClassification(config).save_pretrained(tmp_path / "hub")
    vocabulary = {word: number for number, word in enumerate(words)}
    transformers.DistilBertTokenizer(vocabulary).save_pretrained(tmp_path / "hub")
    lines = (" ".join(f"w{n}" for n in torch.randint(30, (1 + i % 9,))) for i in range(80))
    (tmp_path / "train.tsv").write_text("".join(f"{line}\t1\n" for line in lines))
    arguments = [
        "compress",
        f"hf:{tmp_path}/hub",
        "--calibration",
        f"{tmp_path}/train.tsv",
        "--json",
    ]
    arguments += [
        "--input",
        "1x12:int64",
        "--size-ratio",
        "1.5",
        "--target",
        "onnx",
        "--to",
        "onnx",
    ]
    result = CliRunner().invoke(
        cli, [*arguments, "--out", f"{tmp_path}/out"], catch_exceptions=False
    )
    assert json.loads(result.stdout)["goal_met"]
    first = (tmp_path / "train.tsv").read_text().partition("\t")[0]
    said = [line for line in result.stderr.splitlines() if line.startswith("Read for")]
    assert said == [f"Read for calibration: 80 texts (column 1), the first {first!r}"]
    assert all(repr(first) not in file.read_text() for file in tmp_path.glob("out/*.json"))
    model = pocketrank.load(tmp_path / "out/compressed.safetensors")
    (tmp_path / "pairs.csv").write_text("a,b\nw0,w1\n")
    with pytest.raises(PocketError, match="Name the model as hf:FOLDER"):
        read_data(tmp_path / "train.tsv", model)
    model = load_source(arguments[1], weights=tmp_path / "out/compressed.safetensors").model
    pair = read_data(tmp_path / "pairs.csv", model, options=ReadOptions(text_column=["b", "a"]))
    assert pair.read([0])[0][0, :6].tolist() == [2, 6, 3, 5, 3, 0]
    loaded, tokens = (
        pocketrank.load(tmp_path / "out/compressed.safetensors"),
        torch.randint(35, (1, 12)),
    )
    assert any(isinstance(module, LowRankEmbedding) for module in loaded.modules())
    inputs = [tokens, torch.ones_like(tokens)]
    assert_close(run_file("onnx", tmp_path / "out/model.onnx", inputs), loaded(*inputs))


class Attending(nn.Module):
    """The stock encoder reads its linear layers' weights itself. This LSTM is too small to gain."""

    def __init__(self):
        super().__init__()
        self.recurrent = nn.LSTM(1, 16, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(16, 2, 512, batch_first=True)

    def forward(self, steps):
        return self.encoder(self.recurrent(steps)[0])


def test_a_sequence_model_with_stock_layers_compresses():
    model, steps = Attending().eval(), torch.randn(100, 5, 1)
    result = pocketrank.compress(model, [steps[4:]], size_ratio=1.2, **QUIET)
    assert type(result.recurrent) is nn.LSTM
    assert isinstance(result.encoder.linear1, FactorizedLayer)
    with torch.no_grad():
        assert_close(result(steps[:4]), model(steps[:4]), 0.1)


class Reader(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.recurrent, self.head = kind(256, 16, **options), nn.Linear(16, 3)

    def forward(self, steps):
        self.recurrent.flatten_parameters()
        return self.head(self.recurrent(steps.transpose(0, 1))[0][-1])


@pytest.mark.parametrize(("kind", "bias"), [(nn.LSTM, True), (nn.GRU, False)])
def test_a_recurrent_layers_input_matrix_is_factorized(tmp_path, kind, bias):
    model, steps = Reader(kind, bias=bias), clusters(500).reshape(100, 5, 256)
    result = pocketrank.compress(model, [steps[4:]], size_ratio=3, **QUIET)
    assert weights(result) <= weights(model) / 3
    assert_close(result(steps[:4]), model(steps[:4]), 0.05)
    pocketrank.save(result, tmp_path / "model")
    assert torch.equal(pocketrank.load(tmp_path / "model", model)(steps), result(steps))


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.grouped, self.depthwise = nn.Conv2d(4, 4, 3, groups=2), nn.Conv2d(4, 4, 3, groups=4)
        self.transposed, self.line = nn.ConvTranspose2d(4, 4, 3), nn.Conv1d(4, 4, 3)
        self.volume, self.twice, self.read = nn.Conv3d(4, 4, 1), nn.Linear(4, 4), nn.Linear(4, 4)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
        self.attention, self.plain = nn.MultiheadAttention(4, 1), nn.Linear(4, 4)

    def forward(self, images):
        volume = self.volume(self.transposed(self.depthwise(self.grouped(images)))[..., None])
        rows = self.twice(self.twice(self.line(volume.flatten(2)).mean(2)))
        rows = self.normed(nn.functional.linear(rows, self.read.weight))[None]
        return self.plain(self.attention(rows, rows, rows)[0][0])


def test_layers_that_stay_dense_are_named_with_the_reason():
    graph = ModelGraph(Unusual(), (torch.randn(2, 4, 7, 7),))
    assert list(graph.sites) == ["model.plain"]
    for name, reason in {
        "grouped": "grouped",
        "depthwise": "depthwise",
        "transposed": "ConvTranspose2d",
        "line": "Conv1d",
        "volume": "Conv3d",
        "twice": "shared",
        "read": "read outside",
        "normed": "ParametrizedLinear",
        "attention": "MultiheadAttention",
    }.items():
        assert reason in graph.kept[f"model.{name}"]
    assert not any(isinstance(part, FactorizedLayer) for part in graph.assembled({}).modules())
    with pytest.raises(GoalOutOfReach, match="0: Conv1d has no factorized form"):
        pocketrank.compress(
            nn.Sequential(nn.Conv1d(4, 4, 3)), [torch.randn(16, 4, 9)], size_ratio=2, **QUIET
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speedup": 2, "size_ratio": 2}, "exactly one goal"),
        ({"speedup": 1}, "above 1"),
        ({"max_drop": float("nan")}, "between 0 and 100"),
        ({"target": "coreml"}, "another --target"),
        ({"calibration": []}, "empty"),
        ({"calibration": [torch.ones(3, 256)]}, "only 3"),
        ({"calibration": [torch.ones(30, 7)]}, r"does not run on .* \(7,\)"),
        ({"calibration": "no such folder"}, "does not exist"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(PocketError, match=message):
        pocketrank.compress(classifier(), **{"calibration": [clusters(30)], **QUIET, **options})


def test_a_nan_weight_is_named_and_nothing_is_written(tmp_path):
    model, settings = classifier(), settings_for(Goal(speedup=2), "onnx")
    model[2].weight.data[0, 0] = torch.nan
    with pytest.raises(PocketError, match=r"2\.weight holds NaN"):
        compress_to_bundle(model, [clusters(30)], tmp_path / "out", settings)
    with pytest.raises(PocketError, match="other samples"):
        compress_to_bundle(
            model, tmp_path / "photos", tmp_path / "out", settings, evaluation=tmp_path
        )
    assert not list(tmp_path.iterdir())


def test_inspect_plots_error_against_rank(tmp_path):
    np.save(tmp_path / "rows.npy", clusters(100))
    arguments = ["inspect", f"{__file__}:classifier", "--layer", "0", "--input", "1x256", "--json"]
    fitted = ["--calibration", f"{tmp_path}/rows.npy", "--plot", f"{tmp_path}/curve.png"]
    results = (
        CliRunner().invoke(cli, arguments + more, catch_exceptions=False) for more in ([], fitted)
    )
    plain, ours = ({p["rank"]: p["error"] for p in json.loads(r.stdout)["points"]} for r in results)
    values = torch.linalg.svdvals(classifier()[0].weight.detach())
    assert plain[8] == pytest.approx(float(values[8:].norm() / values.norm()), abs=1e-4)
    assert ours[8] < plain[8] / 2
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_partly_factorized_model_is_saved_in_a_form_that_loads(tmp_path):
    model = nn.Sequential(
        CPConv2d(8, 64, 3, 48), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3)
    ).eval()
    images = torch.randn(32, 8, 8, 8)
    small = pocketrank.compress(model, [images], size_ratio=2, distill_seconds=0, **QUIET)
    assert_close(small[0](images), model[0](images), tolerance=0)
    pocketrank.save(small, tmp_path / "small.safetensors")
    assert_close(pocketrank.load(tmp_path / "small.safetensors", model)(images), small(images))
