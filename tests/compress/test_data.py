import io
import itertools
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pocketrank import PocketError
from pocketrank.cli.terminal import progress
from pocketrank.compression.fit.augment import are_photos
from pocketrank.data.batches import MAX_STREAM_SAMPLES
from pocketrank.data.dataset import MAX_CALIBRATION_SAMPLES
from pocketrank.data.reader import read_data
from pocketrank.data.samples import real_samples
from pocketrank.graph.reference import Arguments, private_copy

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


class Pixels(nn.Module):
    def preprocess(self, image):
        return torch.from_numpy(np.array(image)).float()

    def forward(self, images, mask=None):
        return images


def save_grey(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(GREY).save(path, "PNG")


def test_every_kind_of_image_gives_the_same_pixels(tmp_path):
    grey, turned = Image.fromarray(GREY), Image.Exif()
    turned[0x0112] = 6
    grey.convert("RGBA").save(tmp_path / "alpha.png")
    grey.convert("P").save(tmp_path / "palette.gif")
    grey.convert("CMYK").save(tmp_path / "print.tiff")
    grey.save(tmp_path / "photo.JPG", quality=100)
    grey.save(tmp_path / "web.webp", lossless=True)
    grey.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    save_grey(tmp_path / "nested" / "no extension")
    save_grey(tmp_path / ".thumbnails" / "small.png")
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "cut.png").write_bytes((tmp_path / "alpha.png").read_bytes()[:60])
    (tmp_path / "nested" / "loop").symlink_to(tmp_path)
    said = []
    dataset = read_data(tmp_path, Pixels(), say=said.append)
    (images,) = dataset.sample()
    assert images.shape == (8, 6, 8, 3)
    assert (images - torch.from_numpy(GREY)[..., None]).abs().max() <= 2
    assert dataset.notes == ["Skipped 2 files that are no readable image."]
    assert said == [
        "Read for calibration: 8 images (skipping 2 other files: 'cut.png', 'notes.txt'), "
        "the first 'alpha.png'"
    ]


@pytest.mark.parametrize(
    ("white", "dtype"),
    [(1, "f4"), (255, "f4"), (255, "i4"), (65535, "i4"), (65535, "u2"), (65535, ">u2")],
)
def test_deep_images_keep_their_brightness(tmp_path, white, dtype):
    values, expected = (GREY / 255 * white + 1e-6).astype(dtype), torch.tensor(GREY).float()
    if dtype == "f4":
        values[0, :2], expected[0, :2] = (1.02 * white, -0.02 * white), torch.tensor([255, 0])
    Image.fromarray(values).save(tmp_path / "a.tiff")
    assert torch.equal(read_data(tmp_path, Pixels()).read([0])[0][0, :, :, 0], expected)


@pytest.mark.parametrize(
    "values",
    [
        np.float32(GREY / 100),
        np.float32(GREY / 128 - 1),
        np.float32(GREY * np.nan),
        np.int32(GREY) * 1000,
        np.uint16(GREY),
        np.uint16(GREY) * 16,
    ],
)
def test_an_image_of_unknown_scale_is_refused(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tiff")
    with pytest.raises(PocketError, match="which value is white"):
        read_data(tmp_path, Pixels())


@pytest.mark.parametrize(
    ("folders", "classes", "labels"),
    [
        (["10", "2"], 11, [10, 2]),
        (["val/cat", "val/dog"], 2, [0, 1]),
        (["3"], 5, [3]),
        (["car", "train"], 2, [0, 1]),
        (["a/images", "b/images"], 2, [0, 1]),
    ],
)
def test_class_folders_are_labels(tmp_path, folders, classes, labels):
    for folder in folders:
        save_grey(tmp_path / folder / "a.png")
    assert read_data(tmp_path, Pixels(), classes=classes).labels.tolist() == labels


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a"], "has no label"),
        (["cat/a", "dog/a"], "'cat' names no"),
        (["7/a"], "0 to 2"),
        ([], "no readable"),
        (["train/cat/a", "val/dog/a", "test/a"], r"--eval \S+/val\.$"),
        (["pets/Train/0/a", "pets/test_set/1/a"], r"--eval \S+/pets/test_set\.$"),
        (["train/a", "valid/a", "test/a"], "/valid, with a folder per class"),
        ([f"{site}/{pet}/a" for site in "xyz" for pet in ("cat", "dog")], "could be 'x'"),
    ],
)
def test_unusable_class_folders_are_refused(tmp_path, files, message):
    for file in files:
        save_grey(tmp_path / file)
    with pytest.raises(PocketError, match=message):
        read_data(tmp_path, Pixels(), classes=3)


def test_a_timm_model_brings_its_preprocessing_and_class_names(tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model("test_resnet")
    for folder in ("goldfish", "n01440764"):
        save_grey(tmp_path / folder / "a.png")
    dataset = read_data(tmp_path, model, classes=1000)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert torch.equal(dataset.read([0])[0][0], transform(Image.fromarray(GREY).convert("RGB")))
    assert dataset.labels.tolist() == [1, 0]
    with pytest.raises(PocketError, match="preprocess"):
        read_data(tmp_path, nn.Identity())


def test_arrays_are_fitted_to_the_models_input(tmp_path):
    images, example = np.random.default_rng(0).random((5, 4, 6, 3)), (torch.zeros(1, 3, 4, 6),)
    np.save(tmp_path / "nhwc.npy", images.astype(">f8"))
    parts = {
        "x_train": images[:3],
        "y_train": [0, 0, 0],
        "x_test": images[3:],
        "y_test": np.eye(2)[::-1],
    }
    np.savez(tmp_path / "split.npz", **parts)
    expected = torch.from_numpy(images).permute(0, 3, 1, 2).float()
    assert torch.equal(
        read_data(tmp_path / "nhwc.npy", Pixels(), example).read(range(5))[0], expected
    )
    assert read_data(tmp_path / "split.npz", Pixels(), example).size == 3
    test = read_data(tmp_path / "split.npz", Pixels(), example, classes=2)
    assert torch.equal(test.read([0, 1])[0], expected[3:])
    assert test.labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full((5, 4), 9, np.uint8), "normalization"),
        (np.zeros((5, 3)), r"shape \(3,\)"),
        (np.zeros((0, 4)), "a row per"),
        (np.full((5, 4), np.nan), "NaN"),
        (np.array([{}]), "arrays of numbers"),
    ],
)
def test_unusable_arrays_are_refused(tmp_path, array, message):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(PocketError, match=message):
        read_data(tmp_path / "x.npy", Pixels(), (torch.zeros(1, 4),)).sample()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (300, torch.uint8),
        (-1, torch.uint8),
        (2**31, torch.int32),
        (2, torch.bool),
        (0.5, torch.long),
    ],
)
def test_values_that_the_input_cannot_hold_are_refused(tmp_path, value, dtype):
    values, example = np.array([[1], [value]]), (torch.zeros(1, 1, dtype=dtype),)
    np.savez(tmp_path / "a.npz", x=values, y=[0, 1])
    for source, classes in [(tmp_path / "a.npz", 2), ([values], None)]:
        with pytest.raises(PocketError, match=f"{dtype} cannot hold"):
            read_data(source, Pixels(), example, classes)
    assert read_data([values[:1]], Pixels(), example).read([0])[0].dtype == dtype


@pytest.mark.parametrize(
    ("labels", "message"),
    [([[1, 1], [0, 1]], "multi-hot"), ([[0, 0], [0, 1]], "multi-hot"), ([0.5, 1], "one class")],
)
def test_labels_that_are_not_one_class_are_refused(tmp_path, labels, message):
    np.savez(tmp_path / "a.npz", x=np.zeros((2, 4)), y=labels)
    with pytest.raises(PocketError, match=message):
        read_data(tmp_path / "a.npz", Pixels(), classes=2)


class Tokens(nn.Module):
    def forward(self, input_ids, attention_mask=None, token_type_ids=None):
        return input_ids


IDS = torch.arange(60).reshape(20, 3)
NAMED = {"labels": torch.zeros(20).long(), "attention_mask": -IDS, "idx": IDS, "input_ids": IDS}


def samples_for(data, model, example, most=99):
    return real_samples(data, private_copy(model, example), most=most)


def test_arrays_and_dicts_bind_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", **NAMED)
    np.savez(tmp_path / "b.npz", **{f"train_{key}": part for key, part in NAMED.items()})
    ids, mask = torch.ones(2, 3).int(), torch.zeros(2, 3).long()
    for data in (tmp_path / "a.npz", tmp_path / "b.npz", NAMED, [(NAMED, torch.ones(20))]):
        assert torch.equal(
            torch.stack(read_data(data, Tokens()).read(range(20))), torch.stack([IDS, -IDS])
        )
        for example, place in [
            ((ids, mask), 0),
            ({"attention_mask": mask, "input_ids": ids}, 1),
            (Arguments((ids,), {"attention_mask": mask}), 0),
            (({"attention_mask": mask, "input_ids": ids},), 1),
        ]:
            batches = samples_for(data, Tokens(), example)
            assert sorted(torch.cat([b[place] for b in batches]).tolist()) == IDS.tolist()
            assert all(b[place].dtype == ids.dtype and b[0].equal(-b[1]) for b in batches)


def test_an_exported_program_binds_by_name():
    example = {"attention_mask": -IDS[:2], "input_ids": IDS[:2]}
    ((mask, ids),) = samples_for([NAMED], torch.export.export(Tokens(), (), example), example, 1)
    assert ids.min() >= 0 and torch.equal(mask, -ids)


def test_an_order_is_never_guessed(tmp_path):
    example = (IDS[:1], IDS[:1])
    np.savez(tmp_path / "numbered.npz", IDS, -IDS)
    assert read_data(tmp_path / "numbered.npz", Tokens(), example).read([1])[1].equal(-IDS[1:2])
    for arrays in ({"mask": -IDS, "ids": IDS}, {"input_ids": IDS, "token_type_ids": IDS}):
        np.savez(tmp_path / "a.npz", **arrays)
        with pytest.raises(PocketError, match="takes 'input_ids', 'attention_mask'"):
            read_data(tmp_path / "a.npz", Tokens(), example)
    with pytest.raises(PocketError, match="as a dict"):
        samples_for([(IDS, -IDS)], Tokens(), {"attention_mask": IDS[:1], "input_ids": IDS[:1]})


def test_samples_take_the_examples_shape(tmp_path):
    rows = IDS.float()
    np.save(tmp_path / "rows.npy", rows)
    loaders = [DataLoader(TensorDataset(rows, IDS[:, 0]), size) for size in (1, 6, 7)]
    for data in (tmp_path / "rows.npy", rows, list(rows), TensorDataset(rows), *loaders):
        for example, count in [(rows[0], 20), (rows[:1], 20), (rows[:6], 3)]:
            batches = [batch for (batch,) in samples_for(data, Pixels(), example)]
            assert [batch.shape for batch in batches] == [example.shape] * count
            drawn = torch.stack(batches).reshape(-1, 3).tolist()
            assert len({row[0] for row in drawn}) == len(drawn)
            assert all(row in rows.tolist() for row in drawn)
    with pytest.raises(PocketError, match="batch of 21, but there are only 20"):
        samples_for([rows], Pixels(), torch.zeros(21, 3))


def test_inputs_without_a_common_batch_axis_stay_whole():
    calls = [(torch.randn(5, 1, 3), torch.tensor(float(n))) for n in range(4)]
    batches = samples_for(calls, Pixels(), calls[0])
    assert len(batches) == 4
    assert all(torch.equal(steps, calls[int(number)][0]) for steps, number in batches)


def test_loaders_give_the_models_inputs_and_drop_labels():
    rows, labels = torch.randn(10, 3), torch.arange(10)
    for batches, count in [
        (DataLoader(TensorDataset(rows, labels), 4), 1),
        (DataLoader(TensorDataset(rows, rows, labels), 4, shuffle=True), 2),
        ([{"label": labels, "mask": -rows, "images": rows}], 2),
        (rows.double(), 1),
    ]:
        inputs = read_data(batches, Pixels()).read(range(10))
        assert len(inputs) == count
        assert torch.equal(inputs[0], rows)
    endless = read_data(itertools.repeat(rows.repeat(100, 1)), Pixels())
    assert endless.size == MAX_CALIBRATION_SAMPLES
    assert f"first {MAX_STREAM_SAMPLES:,}" in endless.notes[0]
    with pytest.raises(PocketError, match="pad or resize"):
        read_data([rows, rows[:, :2]], Pixels())


@given(st.integers(20, 300), st.sampled_from(["loader", "list", "generator"]))
@settings(max_examples=12)
def test_sorted_batches_give_a_uniform_sample(size, kind):
    rows = torch.arange(5000.0)[:, None]
    data = {
        "loader": DataLoader(rows, size),
        "list": rows.split(size),
        "generator": iter(rows.split(size)),
    }[kind]
    (drawn,) = read_data(data, Pixels(), most=500).sample()
    assert len(drawn.unique()) == 500
    assert ((drawn.flatten() // 1000).long().bincount(minlength=5) - 100).abs().max() < 30


def test_a_loader_reads_only_what_is_kept_and_only_its_own_part():
    read = []

    def collate(numbers):
        read.extend(numbers)
        return torch.tensor(numbers).float()[:, None]

    loader = DataLoader(range(10**5), 10, sampler=range(0, 10**5, 2), collate_fn=collate)
    (drawn,) = read_data(loader, Pixels(), most=100).sample()
    assert len(read) <= 110 and drawn.max() > 90_000 and not (drawn % 2).any()


def test_only_photos_are_augmented(tmp_path):
    brightness = torch.randn(4, 1, 8, 8)
    colour = brightness + 0.3 * torch.randn(4, 3, 8, 8)
    save_grey(tmp_path / "a.png")
    folder, arrays = read_data(tmp_path, Pixels()), read_data([colour], Pixels())
    assert are_photos((colour,), folder, Pixels()) and are_photos((colour,), arrays, Pixels())
    assert not are_photos((colour,), arrays, nn.Identity())
    assert not are_photos((torch.randn(4, 3, 8, 8),), arrays, Pixels())
    for spectrograms in (brightness, colour[:, :2], brightness.repeat(1, 3, 1, 1)):
        assert not are_photos((spectrograms,), folder, Pixels())


def test_what_was_read_outlasts_the_spinner(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    with progress() as show:
        read_data([torch.ones(9, 2)], Pixels(), say=show)
        show("The next step")
    assert "9 samples (images (2,)), the first starts with 1, 1\n" in terminal.getvalue()
