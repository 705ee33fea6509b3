import csv
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pocketrank import PocketError
from pocketrank.data.dataset import MAX_CALIBRATION_SAMPLES
from pocketrank.data.labels import class_numbers
from pocketrank.data.reader import read_data
from pocketrank.data.text import read_texts

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
TEXTS, LABELS = ['so "good", really', "café; dull", "fine"], ["1", "0", "1"]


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
    dataset = read_data(tmp_path, Pixels())
    (images,) = dataset.sample()
    assert images.shape == (8, 6, 8, 3)
    assert (images - torch.from_numpy(GREY)[..., None]).abs().max() <= 2
    assert "2 files" in dataset.notes[0]
    assert "cut.png, notes.txt" in dataset.notes[0]


@pytest.mark.parametrize(
    ("folders", "classes", "labels"),
    [(["10", "2"], 11, [10, 2]), (["val/cat", "val/dog"], 2, [0, 1]), (["3"], 5, [3])],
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
        (np.zeros((5, 4), np.uint8), "normalization"),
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


def test_loaders_give_the_models_inputs_and_drop_labels():
    rows, labels = torch.randn(10, 3), torch.arange(10)
    for batches, count in [
        (DataLoader(TensorDataset(rows, labels), 4), 1),
        (DataLoader(TensorDataset(rows, rows, labels), 4), 2),
        ([{"label": labels, "mask": -rows, "images": rows}], 2),
        (rows.double(), 1),
    ]:
        inputs = read_data(batches, Pixels()).read(range(10))
        assert len(inputs) == count
        assert torch.equal(inputs[0], rows)
    assert read_data(itertools.repeat(rows), Pixels()).size == MAX_CALIBRATION_SAMPLES
    with pytest.raises(PocketError, match="pad or resize"):
        read_data([rows, rows[:, :2]], Pixels())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'so "good", really\t1\ncafé; dull\t0\nfine\t1'),
        ("a.txt", '1\tso "good", really\r\n0\tcafé; dull\r\n\r\n1\tfine\r\n'),
        ("a.csv", '\ufeffid,Label,Text\na,1,"so ""good"", really"\nb,0,café; dull\nc,1,fine\n,,\n'),
        ("a.csv", 'Reviews;\n;\ntext;label\n"so ""good"", really";1\n"café; dull";0\nfine;1\n'),
        ("a.csv", 'sep=|\nso "good", really|1\ncafé; dull|0\nfine|1\n'),
    ],
)
def test_tables_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    table = read_texts(tmp_path / name, labelled=True)
    assert (table.texts, table.labels) == (TEXTS, LABELS)


@given(
    st.lists(st.text('ab ,;\t"\n|', max_size=12).map("x{}x".format), min_size=1, max_size=12),
    st.sampled_from(",;\t"),
)
@settings(max_examples=60)
def test_whatever_csv_writes_is_read_back(tmp_path, texts, delimiter):
    with (tmp_path / "a.csv").open("w", newline="") as stream:
        csv.writer(stream, delimiter=delimiter).writerows(
            [("text", "label"), *((t, 1) for t in texts)]
        )
    assert read_texts(tmp_path / "a.csv", labelled=True).texts == texts


def test_a_text_file_is_one_sample_per_line(tmp_path):
    (tmp_path / "a.txt").write_text(
        "\n".join(['"yes", he said', "no, never", ""]), encoding="utf-8"
    )
    assert read_texts(tmp_path / "a.txt", labelled=False).texts == ['"yes", he said', "no, never"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\ngood,1".encode("utf-16"), "UTF-8"),
        (b"text,label\ngood,1\nbad, really,0\nfine,1", "line 3"),
        (b"text,label\ngood,\n", "line 2: the label"),
        (b'text,label\n"good,1\n', "quotes"),
        (b"good\nbad\n", "column of labels"),
        (b"", "no text"),
    ],
)
def test_unusable_tables_are_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(PocketError, match=message):
        read_texts(tmp_path / "a.csv", labelled=True)


def test_labels_may_be_the_models_class_names():
    names = [["POSITIVE"], ["NEGATIVE"]]
    assert class_numbers(["negative", "Positive", "1.0"], names).tolist() == [1, 0, 1]
    with pytest.raises(PocketError, match="'neg'"):
        class_numbers(["neg"], names)


def test_a_row_of_totals_and_no_break_spaces(tmp_path):
    path = tmp_path / "reviews.csv"
    path.write_text("text,label\na\u00a0film,1\ndull,0\nTotal,1\n", encoding="utf-8")
    table = read_texts(path, labelled=True)
    assert (table.texts, table.labels) == (["a film", "dull"], ["1", "0"])
