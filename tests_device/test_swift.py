"""The Swift that needs no Apple framework, compiled and run. Core ML's answers are replayed."""

import base64
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic_core import to_json
from torchvision.transforms import InterpolationMode, functional

import pocketbench
import pocketrank
from gpu_and_swift import unpacked
from pocketbench.accuracy import relative_error
from tools import REPOSITORY, run

SOURCES = [
    source
    for source in sorted((REPOSITORY / "ios_demo").rglob("*.swift"))
    if set(re.findall(r"^import (\w+)", source.read_text(), re.M)) <= {"Foundation"}
]
ALL, NEURAL = "all units", "CPU and Neural Engine"


@pytest.fixture(scope="module")
def swift(tmp_path_factory):
    """Debian 13's programs run under that release's own loader."""
    root, folder = unpacked("swift"), tmp_path_factory.mktemp("swift")
    system, home = root / "usr/lib/x86_64-linux-gnu", root / "usr/libexec/swift"
    runtime, program = home / "lib/swift/linux", folder / "drive"
    loader = [system / "ld-linux-x86-64.so.2", "--library-path", f"{system}:{runtime}"]
    run(
        *(*loader, home / "bin/swift-frontend", "-frontend", "-c", "-o", f"{program}.o"),
        *("-swift-version", "5", "-warnings-as-errors", "-module-name", "Drive", "-sdk", root),
        *("-resource-dir", runtime.parent, "-module-cache-path", folder, "-parse-as-library"),
        *(*SOURCES, Path(__file__).parent / "swift/Drive.swift"),
    )
    libraries = ["swiftCore", "swiftSwiftOnoneSupport", "swift_Concurrency", "swiftDispatch"]
    run(
        *("gcc", "--sysroot", root, f"-B{system}", f"-L{system}", f"-L{runtime}", "-o", program),
        *(runtime / "x86_64/swiftrt.o", f"{program}.o", "-Wl,--allow-shlib-undefined"),
        *(
            f"-l{name}"
            for name in [*libraries, "swiftGlibc", "Foundation", "FoundationEssentials", "m"]
        ),
    )

    def call(**request):
        (folder / "request.json").write_bytes(to_json(request, inf_nan_mode="strings"))
        return json.loads(run(*loader, program, folder / "request.json", env={"TMPDIR": folder}))

    return call


def values(array):
    array = np.asarray(array)
    kind = "floats" if array.dtype.kind == "f" else "integers"
    return {"shape": list(array.shape), kind: array.ravel().tolist()}


def frame(image, is_bgra=False):
    """A camera's rows are padded."""
    pixels = np.asarray(image)[..., :: -1 if is_bgra else 1]
    padded = np.pad(pixels, [(0, 0), (0, 3 * is_bgra), (0, 1)], constant_values=255)
    data = base64.b64encode(padded.tobytes()).decode()
    return {"bytes": data, "width": image.width, "height": image.height, "isBgra": is_bgra}


def noise(width, height):
    # Mid-range, since where overshoot is clipped depends on which axis Pillow resizes first.
    return Image.fromarray(np.random.default_rng(width).integers(48, 208, (height, width, 3), "u1"))


def rewritten(source, folder, change):
    shutil.copytree(source, folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def references(bundle):
    return [port.read(bundle.path) for port in bundle.manifest.outputs]


NUMBERS = st.sampled_from([0.0, 1.0, 2.0, -1e-4, 3e30, np.nan, np.inf, -np.inf]) | st.floats(
    -9, 9, width=32
)
ELEMENTS = st.tuples(st.none() | NUMBERS, NUMBERS, st.sampled_from([0.0, -1.0, 1e-3, 1.0, 50.0]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(ELEMENTS, min_size=1, max_size=6), min_size=1, max_size=3))
def test_the_error_is_pocketbenchs(swift, outputs):
    actual = [np.array([e if a is None else a for a, e, _ in output]) for output in outputs]
    expected, scales = ([np.array([row[at] for row in rows]) for rows in outputs] for at in (1, 2))
    whole = [[np.nan_to_num(x).clip(-9, 9).astype(int) for x in xs] for xs in (actual, expected)]
    cases = [(actual, expected, scales), (actual, expected, []), (*whole, [])]
    cases.append(([actual[0][1:], *actual[1:]], expected, scales))
    comparisons = [
        [
            {
                "actual": found.tolist(),
                "expected": wanted[place].tolist(),
                "scales": parts[place].tolist() if parts else None,
                "isReal": found.dtype.kind == "f",
            }
            for place, found in enumerate(given)
        ]
        for given, wanted, parts in cases
    ]
    errors = map(float, swift(comparisons=comparisons)["errors"])
    assert list(errors) == pytest.approx([relative_error(*case) for case in cases])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("layout", ["as_pytorch", "channels_last"])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear", "nearest"])
def test_preprocessing_matches_torchvision(
    swift, bundle, tmp_path, interpolation, layout, channels
):
    mean, std = [0.485, 0.456, 0.406][:channels], [0.229, 0.224, 0.225][:channels]

    def change(manifest):
        manifest["inputs"][0]["layout"] = layout
        manifest["image_classifier"] |= {"height": 32, "width": 32, "mean": mean, "std": std}
        manifest["image_classifier"]["interpolation"] = interpolation

    images = [noise(*size) for size in [(200, 150), (200, 150), (61, 133), (36, 36), (20, 27)]]
    images[1] = images[1].rotate(180)
    fed = swift(
        bundle=rewritten(bundle.path, tmp_path / "bundle", change),
        frames=[frame(image, number % 2 == 1) for number, image in enumerate(images)],
        outputs=[[*map(values, references(bundle))]],
    )["fed"]
    for image, (found,) in zip(images, fed, strict=True):
        resized = functional.resize(image, 36, InterpolationMode(interpolation))
        crop = functional.center_crop(resized, 32).convert("L" if channels == 1 else "RGB")
        expected = functional.normalize(functional.to_tensor(crop), mean, std)
        expected = expected.permute(1, 2, 0) if layout == "channels_last" else expected
        # Pillow rounds to whole levels after each step; one level is 0.018.
        np.testing.assert_allclose(found["floats"], expected.flatten(), atol=0.025)


@pytest.mark.parametrize("ends_in_softmax", [False, True])
def test_an_image_gets_pytorchs_labels(swift, bundle, model, ends_in_softmax):
    classifier, image = bundle.manifest.image_classifier, noise(36, 27)  # Needs no resizing.
    crop = functional.to_tensor(functional.center_crop(image, [24, 32]))
    x = functional.normalize(crop, classifier.mean, classifier.std)[None]
    scores = model(x).detach()
    outputs = [[values(scores.softmax(1) if ends_in_softmax else scores)]]
    answer = swift(bundle=bundle.path, frames=[frame(image)], outputs=outputs)
    assert answer["fed"] == [
        [{"shape": [*x.shape], "floats": pytest.approx(x.ravel().tolist(), abs=1e-5)}]
    ]
    probabilities, classes = scores[0].softmax(0).topk(5)
    assert answer["labels"] == [[classifier.labels[index] for index in classes]]
    np.testing.assert_allclose(answer["probabilities"][0], probabilities, rtol=1e-5)


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = pocketrank.nn.LowRankEmbedding(50, 8, 2)

    def forward(self, tokens, gain):
        scores = self.table(tokens) * gain[:, None]
        return {"large": 1e4 * scores, "scores": scores, "best": scores.argmax(-1)}


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    torch.manual_seed(0)
    example, out = (torch.randint(50, (2, 3)), torch.randn(2, 8)), tmp_path_factory.mktemp("tagger")
    options = {"precision": "fp32", "dynamic_batch": True, "tune": False}
    return pocketrank.export(Tagger().eval(), example, out, ["coreml"], **options)


def test_named_tensors_reach_the_model_in_order_or_are_refused(swift, tagger):
    tokens, gain = values(np.arange(15).reshape(5, 3)), values(np.ones((5, 8)))
    right, outputs = {"gain": gain, "tokens": tokens}, [*map(values, references(tagger))]
    mistakes = {
        'the inputs ["tokens", "gain"]': {"gain": gain},
        "takes integers": right | {"tokens": values(np.ones((5, 3)))},
        "gain takes the shape [2, 8]": right | {"gain": values(np.ones((5, 7)))},
        "not 1 values": right | {"gain": gain | {"floats": [1.0]}},
    }
    answer = swift(bundle=tagger.path, inputs=[right, *mistakes.values(), right], outputs=[outputs])
    assert answer["fed"] == [[tokens, gain]] * 2
    for cause, refusal in zip(mistakes, answer["refusals"], strict=True):
        assert cause in refusal
    names = [port.name for port in tagger.manifest.outputs]
    for name, output in zip(names, outputs, strict=True):
        assert answer["predictions"][1][name]["shape"] == output["shape"]
    assert answer["predictions"][0][names[2]] == outputs[2]
    (refusal,) = swift(bundle=tagger.path, frames=[frame(noise(4, 4))])["refusals"]
    assert "not an image classifier" in refusal


def test_bench_reads_the_race(swift, tagger):
    outputs = [*map(values, references(tagger))]
    answer = swift(bundle=tagger.path, units="CPU", outputs=[outputs] * 2)
    tokens = values(tagger.manifest.inputs[0].read(tagger.path))
    assert [inputs[0] for inputs in answer["fed"]] == [tokens] * 2
    assert "speed-up" in answer["summary"]
    race = json.loads(Path(answer["shared"]).read_text())["races"][0]
    assert [len(entrant["rounds_us"]) for entrant in race["entrants"]] == [20, 20]
    (comparison,) = pocketbench.run(answer["shared"])["comparisons"]
    assert comparison["failure"] is None and comparison["speedup"]


@pytest.mark.parametrize("has_scales", [True, False])
@pytest.mark.parametrize("wrong", [1, 2])
@pytest.mark.parametrize("role", [0, 1])
def test_a_wrong_output_ends_the_race(swift, tagger, tmp_path, role, wrong, has_scales):
    def change(manifest):
        for port in [] if has_scales else manifest["outputs"]:
            del port["scales"]

    outputs = [references(tagger), references(tagger)]
    outputs[role][wrong] = outputs[role][wrong] + 1
    answer = swift(
        bundle=rewritten(tagger.path, tmp_path / "bundle", change),
        units="CPU",
        outputs=[[*map(values, each)] for each in outputs],
    )
    (comparison,) = pocketbench.run(answer["shared"])["comparisons"]
    assert comparison["failure"].startswith(f"{tagger.manifest.files[role].path} gives wrong")
    error = float(re.search(r"error (.+)\)", comparison["failure"])[1])
    scales = [port.scales.read(tagger.path) for port in tagger.manifest.outputs if has_scales]
    assert error == pytest.approx(relative_error(outputs[role], references(tagger), scales))


@pytest.mark.parametrize(
    ("precision", "in_fp16", "chosen", "named"),
    [
        ("fp32", None, NEURAL, "CPU"),
        ("fp32", False, ALL, "CPU and GPU"),
        ("int8", False, NEURAL, "CPU"),
        ("int8", True, ALL, ALL),
        ("fp16", None, NEURAL, NEURAL),
    ],
)
def test_no_fp32_race_is_the_neural_engines(
    swift, tagger, tmp_path, precision, in_fp16, chosen, named
):
    def change(manifest):
        manifest["precision"], manifest["files"][0]["computes_in_fp16"] = precision, in_fp16

    folder = rewritten(tagger.path, tmp_path / "bundle", change)
    answer = swift(bundle=folder, units=chosen, outputs=[[], []])
    assert answer["loadedOn"] == [named] and answer["summary"].startswith(f"{named}:")


def test_the_manifest_has_each_files_arithmetic(tagger, tmp_path):
    example = [torch.randn(1, 32)]
    half = pocketrank.export(torch.nn.Linear(32, 8), example, tmp_path, ["coreml"], "fp16")
    found = [each.manifest.file("coreml").computes_in_fp16 for each in (tagger, half)]
    assert found == [False, True]


def test_other_bundles_are_refused_with_a_way_out(swift, tagger, tmp_path):
    # This one is decoded whole before its formats are looked at.
    (refusal,) = swift(bundle=REPOSITORY / "tests/stored/v1/bundle")["refusals"]
    assert "--to coreml" in refusal
    newer = rewritten(tagger.path, tmp_path / "bundle", lambda m: m.update(format_version=99))
    assert "format version 99" in swift(bundle=newer)["refusals"][0]
