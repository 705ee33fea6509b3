"""The Android library and the app's race, as Gradle compiled them, run on a JVM."""

import json

import numpy as np
import pytest
import torch
from torchvision import transforms

import pocketrank
from photos import as_in_training, photo
from pocketrank.apps import write_app


def test_a_pte_files_inputs_are_read(bundle, drive):
    assert drive("inputs", bundle.file("executorch")) == [[[1, 3, 24, 32], "float32"]]


@pytest.mark.parametrize(
    ("interpolation", "layout", "channels"),
    [("bicubic", "as_pytorch", 3), ("bilinear", "channels_last", 3), ("bilinear", "as_pytorch", 1)],
)
def test_preprocessing_matches_torchvision(bundle, edited, drive, interpolation, layout, channels):
    settings = bundle.manifest.image_classifier.model_copy(
        update={"height": 32, "width": 32, "interpolation": interpolation}
    )
    settings.mean, settings.std = settings.mean[:channels], settings.std[:channels]
    port = bundle.manifest.inputs[0].model_copy(update={"layout": layout})
    photos = [photo(*size) for size in [(200, 150), (61, 133), (36, 36), (20, 27), (200, 150)]]
    answers = drive("preprocess", edited(image_classifier=settings, inputs=[port]), *photos)
    for image, values in zip(photos, answers, strict=True):
        expected = as_in_training(image.convert("L") if channels == 1 else image, settings)
        expected = expected.permute(1, 2, 0) if layout == "channels_last" else expected
        # Pillow rounds to whole levels after each axis; one level is 0.018.
        np.testing.assert_allclose(values, expected.flatten(), atol=0.025)


@pytest.mark.parametrize("backend", ["ONNX", "LITERT", "LITERT_GPU"])
def test_each_frame_gets_pytorchs_labels(bundle, model, drive, backend):
    settings, first = bundle.manifest.image_classifier, photo(36, 27)  # Needs no resizing.
    frames = [first, first.point(lambda level: level // 3), first]
    answers = drive("classify", bundle.path, *frames, backend=backend)
    for image, guesses in zip(frames, answers, strict=True):
        crop = transforms.functional.to_tensor(transforms.functional.center_crop(image, [24, 32]))
        with torch.no_grad():
            scores = model(transforms.functional.normalize(crop, settings.mean, settings.std)[None])
        probabilities, classes = scores[0].softmax(0).topk(5)
        labels, found = zip(*guesses, strict=True)
        assert list(labels) == [settings.labels[index] for index in classes]
        np.testing.assert_allclose(found, probabilities, rtol=1e-4)


@pytest.mark.parametrize("backend", ["ONNX", "LITERT"])
def test_a_frame_allocates_next_to_nothing(apps, drive, backend):
    allocated = drive("allocation", apps.bundle, photo(640, 480), backend=backend)
    assert 0 < allocated < 2000  # The frame has 1.2 MB, and the model's input 110 kB.


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(50, 4)

    def forward(self, ids, weights):
        scores = self.table(ids) * weights[..., None]
        return scores, scores.argmax(-1)


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    torch.manual_seed(0)
    model, out = Tagger().eval(), tmp_path_factory.mktemp("tagger") / "net"
    example = (torch.randint(50, (2, 5)), torch.rand(2, 5))
    pocketrank.export(model, example, out, ["litert", "onnx"], tune=False, dynamic_batch=True)
    return model, out


def check_frames(drive, bundle, model, inputs, batch_size, backend):
    frames = [{name: x.flatten().tolist() for name, x in frame.items()} for frame in inputs]
    answers = drive("predict", bundle, batch_size, *frames, backend=backend)
    assert isinstance(answers, list), answers
    for frame, answer in zip(inputs, answers, strict=True):
        for place, expected in enumerate(model(**frame)):
            shape, values = answer[f"output_{place}"]
            np.testing.assert_allclose(np.reshape(values, shape), expected.detach(), atol=1e-5)


@pytest.mark.parametrize("backend", ["ONNX", "LITERT"])  # LiteRT's file takes int32 ids.
@pytest.mark.parametrize("batch_size", [None, 1, 7])
def test_named_tensors_frame_after_frame(tagger, drive, batch_size, backend):
    (model, bundle), rows = tagger, batch_size or 2
    inputs = [{"weights": torch.rand(rows, 5), "ids": torch.randint(50, (rows, 5))} for _ in "abc"]
    check_frames(drive, bundle, model, inputs, batch_size, backend)


class Unsorted(torch.nn.Module):
    """Tensors of one shape, whose names sort in another order than they are listed in."""

    def forward(self, z, a, m):
        return [z * 2 - a + m * step for step in range(2, 14)]


@pytest.mark.parametrize("backend", ["LITERT", "LITERT_GPU"])
def test_tensors_are_not_mixed_up(drive, tmp_path, backend):
    inputs = [{name: torch.rand(1, 4) for name in "zam"} for _ in range(2)]
    example = tuple(inputs[0].values())
    pocketrank.export(Unsorted(), example, tmp_path / "net", ["litert"], tune=False)
    check_frames(drive, tmp_path / "net", Unsorted(), inputs, None, backend)


def test_the_apps_race_on_litert(bundle, drive, command, tmp_path):
    (tmp_path / "race.json").write_text(json.dumps(drive("race", bundle.path, backend="LITERT")))
    (entry,) = command("bench", tmp_path / "race.json", "--json").comparisons
    assert (entry["format"], entry["runtime_version"]) == ("litert", "2.3.0") and entry["speedup"]


def test_misuse_is_explained(tagger, onnx_bundle, drive):
    assert drive("predict", tagger[1], 1, {"id": [1]}) == "The inputs are [ids, weights], not id."
    assert "not an image classifier" in drive("classify", tagger[1], photo(9, 9))
    assert "--dynamic-batch" in drive("predict", onnx_bundle, 3)
    assert drive("closed", onnx_bundle) == "The model is closed."


@pytest.mark.parametrize(("unsuited", "on_gpu"), [("model", "Why."), ("dense", ["model.tflite"])])
def test_each_backend_gets_the_files_that_suit_it(edited, drive, unsuited, on_gpu):
    path = edited(["litert", "onnx"]) / "manifest.json"
    manifest = json.loads(path.read_text())
    for entry in manifest["files"]:
        if (entry["format"], entry["role"]) == ("litert", unsuited):
            entry["gpu"] = {"suits": False, "reason": "Why."}
        if (entry["format"], entry["role"]) == ("onnx", "model"):
            entry["xnnpack"] = {"path": "twin.onnx"}
    path.write_text(json.dumps(manifest))
    assert drive("files", path.parent) == {
        "LITERT": ["model.tflite", "dense/model.tflite"],
        "LITERT_GPU": on_gpu,
        "ONNX": ["model.onnx", "dense/model.onnx"],
        "ONNX_XNNPACK": ["twin.onnx", "dense/model.onnx"],
    }


def test_a_baseline_that_is_another_model(model, example, drive, command, tmp_path):
    other = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(example.numel(), 16))
    pocketrank.export(model, (example,), tmp_path / "net", ["onnx"], baseline=other, tune=False)
    write_app("android", tmp_path / "net", tmp_path / "project")
    packaged = tmp_path / "project/app/src/main/assets/bundle"
    (tmp_path / "race.json").write_text(json.dumps(drive("race", packaged)))
    for path in (tmp_path / "race.json", packaged):
        assert command("bench", path, "--json").comparisons[0]["speedup"]


def test_wrong_numbers_are_shared_without_times(bundle, onnx_bundle, drive):
    reference = bundle.manifest.outputs[0]
    (-reference.read(onnx_bundle)).tofile(onnx_bundle / reference.path)
    (race,) = drive("race", onnx_bundle)["races"]
    assert "wrong numbers" in race["failure"] and race["entrants"] == []
