"""Nothing about this computer or its user is in a bundle or an app."""

import getpass
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import pocketrank
from pocketrank.apps import PLATFORMS, write_app
from pocketrank.bundle.privacy import without_local_paths
from pocketrank.compression.api import compress_to_bundle, settings_for
from pocketrank.compression.goal import Goal
from pocketrank.data.reader import read_data
from pocketrank.models.source import load_source


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No op. (full log: /home/a b (1)/logs/x.log)", "No op."),
        ("Skipped /Users/Ann Lee/My Photos/a b.txt: no image", "Skipped a b.txt: no image"),
        ('File "/a/b/net.py", line 3, and /c/d.py:4', 'File "net.py", line 3, and d.py:4'),
        ("/a/b.txt and/or ~/c/d, ../e/f or file:///g/h", "b.txt and/or d, f or h"),
        ("path=/a/b/c; ['/d/e', '/f/g']", "path=c; ['e', 'g']"),
        (f"In {Path.home()}.", "In ~."),
    ],
)
def test_a_path_shrinks_to_its_base_name(text, expected):
    assert without_local_paths(text) == expected


def test_other_slashes_stay():
    text = "1/2 of x / y, and/or (a+b)/c at https://example.org/a/b for timm/resnet18"
    assert without_local_paths(text) == text


@given(
    st.lists(st.from_regex(r"q[a-z'(é,.]{0,3}( q[a-z:).]{0,3}){0,7}", fullmatch=True), max_size=3)
)
def test_a_folder_that_exists_may_have_any_name(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("any").joinpath(*names)
    folder.mkdir(parents=True, exist_ok=True)
    assert without_local_paths(f"Skipped {folder}/a b.txt (1/2).") == "Skipped a b.txt (1/2)."


NET = """
import numpy, torch
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(288, 64), nn.Linear(64, 4))

    def forward(self, x):
        return super().forward(x).tanh()

    def preprocess(self, image):
        return torch.tensor(numpy.array(image)).permute(2, 0, 1) / 255
"""


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "Ann Hidden").mkdir()
    (home / "net.py").write_text(NET)
    return home


def leaks(folder, *more):
    """The files that hold any of this computer's paths, or any of `more`."""
    places = [tempfile.gettempdir(), sys.prefix, Path(pocketrank.__file__).parent, Path.home()]
    secrets = [os.fsencode(f"{place}/") for place in places]
    secrets += [b"Ann Hidden", b"site-packages", f"/{getpass.getuser()}/".encode(), *more]
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert files
    return [(path.name, s[:30]) for path, content in files.items() for s in secrets if s in content]


def test_no_byte_of_a_bundle_or_its_apps_is_a_local_path(home):
    source = load_source(f"{home}/net.py:Net", ["1x3x8x8"])
    bundle = pocketrank.export(source.model, source.inputs, home / "out/net", tune=False)
    for platform in PLATFORMS:
        write_app(platform, bundle.path, home / "out" / platform)
    assert len(bundle.manifest.files) == 4 and leaks(home / "out") == []


def test_no_byte_of_a_compressed_bundle_is_a_path_or_a_sample(home):
    (home / "photos").mkdir()
    (home / "photos/stray.png").write_text("This is no picture.")
    pictures = np.random.default_rng(0).integers(256, size=(80, 8, 8, 3), dtype=np.uint8)
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(home / f"photos/{number}.png")
    source = load_source(spec := f"{home}/net.py:Net", ["1x3x8x8"])
    samples = read_data(home / "photos", source.model, source.inputs).sample()[0]
    settings = settings_for(Goal(None, 2.0, None), "onnx", distill_seconds=0)
    options = {"to": "onnx", "inputs": source.inputs, "source": spec, "progress": str}
    compress_to_bundle(source.model, home / "photos", home / "out", settings, **options)
    assert leaks(home / "out", *(sample[0, 0].numpy().tobytes() for sample in samples)) == []

    pocketrank.save(torch.nn.ReLU(), home / "out/compressed.safetensors")
    with pytest.raises(pocketrank.PocketError, match=r"compressed\.safetensors is not part"):
        compress_to_bundle(source.model, home / "photos", home / "out", settings, **options)


def test_a_model_from_a_folder_is_saved_without_its_path(home):
    import transformers

    sizes = {"vocab_size": 50, "dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 8}
    config = transformers.DistilBertConfig(**sizes, num_labels=3, trained_on=str(home))
    transformers.DistilBertForMaskedLM(config).save_pretrained(home / "tuned")
    source, saved = load_source(f"hf:{home}/tuned"), home / "out/m.safetensors"
    for name in (f"timm:local-dir:{home}", f"hf:{home}/tuned"):
        pocketrank.save(source.model.eval(), saved, name)
        assert leaks(home / "out") == []
    loaded = load_source(str(saved))
    assert torch.equal(loaded.model(*loaded.inputs), source.model(*source.inputs))


def test_an_app_leaves_out_the_paths_in_an_older_bundle(home):
    bundle = shutil.copytree(Path(__file__).parents[1] / "stored/v1/bundle", home / "old")
    fields = json.loads((bundle / "manifest.json").read_text())
    fields["notes"] = [f"{home}/stray.png was skipped."]
    fields["failures"] = [{"format": "litert", "role": "model", "reason": f"See {home}/a.log"}]
    (bundle / "manifest.json").write_text(json.dumps(fields))
    write_app("android", bundle, home / "app")
    assert leaks(home / "app") == []
