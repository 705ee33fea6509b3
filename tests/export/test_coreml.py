"""Core ML's files give PyTorch's values, also where coremltools alone writes wrong ones."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import pocketrank
from checks import assert_close, contents, run_file, run_files
from coreml_formulas import FORMULAS, Formulas, input_sets
from pocketrank.nn import TTEmbedding


def exported(model, example, folder, **options):
    return pocketrank.export(
        model.eval(), example, folder / "bundle", "coreml", baseline=False, tune=False, **options
    )


def assert_each_matches(bundle, model, sets, names, tolerance=1e-4):
    wrong = set()
    for inputs, outputs in zip(sets, run_files("coreml", bundle.file("coreml"), sets), strict=True):
        with torch.no_grad():
            answers = model(*inputs)
        for name, actual, expected in zip(names, outputs, answers, strict=True):
            try:
                assert_close(actual, expected, tolerance if expected.is_floating_point() else 0)
            except AssertionError:
                wrong.add(name)
    assert not wrong


def test_formulas_match(tmp_path):
    model = Formulas(FORMULAS)
    bundle = exported(model, input_sets()[0], tmp_path)
    assert_each_matches(bundle, model, input_sets(), FORMULAS)
    (file,) = bundle.manifest.files
    assert file.error < 1e-4
    assert not file.verified


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.norm, self.table = nn.RMSNorm(1024), TTEmbedding((30, 32, 32), (2, 2, 2), 2)

    def forward(self, x, padding, wide, ids):
        return (
            self.attention(x, x, x, key_padding_mask=padding)[0],
            self.layer(x, src_key_padding_mask=padding),
            self.norm(wide),
            self.table(ids),
        )


def masked_inputs(batch, padding, scale):
    wide = torch.randn(batch, 1024) * scale
    ids = torch.randint(2049, 30 * 32 * 32, (batch, 5))
    return torch.randn(batch, 6, 8), torch.tensor([padding] * batch).bool(), wide, ids


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_padding_masks_zero_rows_and_large_ids(tmp_path, precision, tolerance):
    model, options = Masked(), {"precision": precision, "dynamic_batch": precision == "fp32"}
    bundle = exported(model, masked_inputs(2, [0] * 6, 1), tmp_path, **options)
    batch = 3 if options["dynamic_batch"] else 2
    sets = [
        masked_inputs(batch, [1, 1, 0, 0, 0, 0], 0),
        masked_inputs(batch, [0, 0, 0, 1, 1, 1], 300),
        masked_inputs(batch, [0, 1, 0, 0, 0, 0], 1e-4),
    ]
    assert_each_matches(bundle, model, sets, ["attention", "layer", "norm", "table"], tolerance)


TABLE, WEIGHT = torch.randn(40_000, 2), torch.randn(64, 16) / 4
BEYOND_HALF = {
    "rms norm": lambda x, ids: x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt(),
    "unit vectors": lambda x, ids: x / (x.norm(dim=-1, keepdim=True) + 1e-8),
    "log": lambda x, ids: (x * x + 1e-8).log(),
    "faint norm": lambda x, ids: functional.layer_norm(x * 3e-4, (16,), eps=1e-12),
    "hidden zeros": lambda x, ids: functional.normalize((x - 7).relu() * (x < 7.01)),
    "masked logits": lambda x, ids: (x @ WEIGHT.T).masked_fill(torch.arange(64) == 3, -1e9),
    "ids as floats": lambda x, ids: TABLE[(ids.flip(1) + 1).long()],
    "large ids": lambda x, ids: (ids.long() * 2).gather(1, ids.long() % 4),
    "positions": lambda x, ids: (ids[..., None] * torch.tensor([1, 0.01])).sin(),
}


def test_fp16_keeps_in_fp32_what_does_not_fit(tmp_path):
    def inputs(scale):
        return torch.randn(4, 16) * scale, torch.randint(2049, 39_000, (4, 4)).float()

    model = Formulas(BEYOND_HALF)
    bundle = exported(model, inputs(1), tmp_path, precision="fp16")
    sets = [inputs(scale) for scale in (0, 1e-4, 1, 300)]
    assert_each_matches(bundle, model, sets, BEYOND_HALF, 1e-2)
    place = list(BEYOND_HALF).index("masked logits")
    logits = run_file("coreml", bundle.file("coreml"), sets[2])[place]
    assert_close(logits[:, 4:], model(*sets[2])[place][:, 4:], 1e-2)


def test_an_ordinary_network_stays_in_fp16(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.BatchNorm2d(32),
        nn.Hardswish(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.LayerNorm(128),
        nn.GELU(),
        nn.Linear(128, 10),
    )
    bundle = exported(model, (torch.randn(1, 3, 10, 10),), tmp_path, precision="fp16")
    ops = [op.name for op in contents(bundle, bundle.manifest.files[0]).ops]
    assert [place for place, name in enumerate(ops) if name == "cast"] == [0, len(ops) - 1]


def test_an_image_of_bytes(tmp_path):
    def image():
        return (torch.randint(256, (1, 3, 4, 4), dtype=torch.uint8),)

    formulas = {
        "scaled": lambda x: x / 255,
        "wrapped": lambda x: x + x.flip(1),
        "bright": lambda x: (x > 127) * x.permute(0, 1, 3, 2).float(),
    }
    bundle = exported(Formulas(formulas), image(), tmp_path)
    assert_each_matches(bundle, Formulas(formulas), [image()], formulas)
