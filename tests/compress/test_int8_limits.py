"""int8 is judged on real samples, by what each output is for, and repaired until it holds."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import pocketrank
from checks import assert_close
from pocketbench.errors import PocketError
from pocketrank.backends import BACKENDS
from pocketrank.bundle.running import run_file
from pocketrank.quantize.prepare import prepare
from pocketrank.quantize.regions import Role, Step, narrow_steps
from pocketrank.quantize.trial import Trial
from pocketrank.tasks import classifier

RUNTIMES = ["executorch", "litert", "onnx"]
QUICK = {"baseline": False, "tune": False}


def outputs_of(bundle, name, inputs):
    results = run_file(name, bundle.file(name), [[x] for x in inputs.split(1)])
    return [torch.cat([*map(torch.from_numpy, arrays)]) for arrays in zip(*results, strict=True)]


@pytest.mark.parametrize("calibration", [None, [torch.ones(15, 4)]])
def test_int8_needs_real_samples(calibration, tmp_path):
    with pytest.raises(PocketError, match=r"at least 16 .* --calibration"):
        pocketrank.export(
            nn.Linear(4, 4), torch.ones(1, 4), tmp_path, "onnx", "int8", calibration=calibration
        )
    assert not list(tmp_path.iterdir())


def test_weights_only_compression_cannot_be_int8():
    options = {"inputs": torch.ones(1, 4), "weights_only": True, "precision": "int8"}
    with pytest.raises(PocketError, match="int8 needs real samples"):
        pocketrank.compress(nn.Linear(4, 4), target="onnx", **options)


class Tabular(nn.Module):
    """Trained on standardised features; that step is then folded in, or kept in the model."""

    def __init__(self, rows, labels, scales, offsets):
        super().__init__()
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 4))
        self.first, self.folded = nn.Linear(24, 64), nn.Linear(24, 64)
        self.scales, self.offsets = nn.Buffer(scales), nn.Buffer(offsets)
        optimizer = torch.optim.Adam(self.parameters(), 1e-2)
        for _ in range(25):
            optimizer.zero_grad()
            nn.functional.cross_entropy(self.rest(self.first(rows)), labels).backward()
            optimizer.step()
        self.folded.weight.data = self.first.weight.data / scales
        self.folded.bias.data = self.first.bias.data - self.folded.weight.data @ offsets

    def forward(self, x):
        logits = self.rest(self.folded(x)).masked_fill(torch.arange(4) == 3, -1e9)
        return logits, self.rest(self.first((x - self.offsets) / self.scales))


def test_features_of_very_different_scales_cost_under_a_point(tmp_path):
    plain, scales = torch.randn(3000, 24), torch.logspace(-2, 3, 24)
    labels, offsets = (plain @ torch.randn(24, 3)).argmax(1), 500 * scales * (torch.arange(24) < 2)
    model, rows = Tabular(plain[:2000], labels[:2000], scales, offsets), plain * scales + offsets
    bundle = pocketrank.export(
        model, rows[:1], tmp_path, None, "int8", calibration=[rows[:200]], **QUICK
    )
    for file in bundle.manifest.files:
        assert file.estimated_drop <= 1 and file.checked_on == {"real samples": 100}
        assert "holds 100% of the stages' weights" in file.notes[-1]
    for name in RUNTIMES:
        pairs = zip(outputs_of(bundle, name, rows[2000:]), model(rows[2000:]), strict=True)
        for ours, dense in pairs:
            hits, dense_hits = ((x.argmax(1) == labels[2000:]).sum() for x in (ours, dense))
            assert dense_hits > 900 and hits >= dense_hits - 10
            assert_close(ours[:, :3], dense[:, :3], 0.05)


class Detector(nn.Module):
    """Boxes join scores after their activations, and also inside of one conv."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU())
        self.head, self.raw = nn.Conv2d(16, 6, 1), nn.Conv2d(16, 6, 1)
        self.head.weight.data *= 10
        self.raw.weight.data[:4] *= 1000
        self.raw.bias.data = torch.tensor([320.0] * 4 + [0.5] * 2)
        # The last input channel is a depth in millimetres.
        self.body[0].weight.data[:, 2] /= 3000

    def forward(self, images):
        features = self.body(images)
        chances = self.head(features).sigmoid()
        return torch.cat([640 * chances[:, :4], chances[:, 4:]], 1), self.raw(features)


def test_scores_beside_boxes_keep_their_own_scale(tmp_path):
    model, images = (
        Detector(),
        torch.randn(64, 3, 10, 10) * torch.tensor([1, 1, 3000])[:, None, None],
    )
    bundle = pocketrank.export(
        model, images[:1], tmp_path, RUNTIMES, "int8", calibration=[images[:48]], **QUICK
    )
    for file in bundle.manifest.files:
        assert "Static" in file.notes[0] and "does 100% of" in file.notes[-1]
        pairs = zip(outputs_of(bundle, file.format, images[48:]), model(images[48:]), strict=True)
        for ours, dense in pairs:
            assert (ours - dense)[:, 4:].abs().max() < 0.05
            assert_close(ours[:, :4], dense[:, :4], 0.02)
        assert file.error > 2e-3  # Its convs really are int8.


class SpeechEncoder(nn.Module):
    """Shaped like Whisper's, with the outlier channels that trained transformers have."""

    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(20, 64, 3, padding=1), nn.GELU())
        self.layer = nn.TransformerEncoderLayer(64, 2, 512, batch_first=True, norm_first=True)
        self.layer.norm2.weight.data[:2] = 200
        self.layer.linear1.weight.data[:, :2] /= 200
        self.layer.linear2.weight.data *= 10

    def forward(self, spectrogram):
        return self.layer(self.front(spectrogram).transpose(1, 2))


def test_a_speech_encoder_holds_on_spectrograms_though_its_example_is_noise(tmp_path):
    model, noise = SpeechEncoder().eval(), torch.randn(1, 20, 12)
    spectrograms = (0.2 * torch.randn(40, 20, 12).cumsum(1)).clamp(min=-0.6)
    spectrograms[:, :, 8:] = -0.6  # Padding.
    bundle = pocketrank.export(
        model, noise, tmp_path, RUNTIMES, "int8", calibration=[spectrograms[:32]], **QUICK
    )
    for file in bundle.manifest.files:
        unseen = spectrograms[32:]
        assert_close(outputs_of(bundle, file.format, unseen), model(unseen), 0.03)
        assert file.bytes < 0.5 * sum(parameter.nbytes for parameter in model.parameters())


def test_a_larger_allowed_drop_keeps_more_in_int8(tmp_path):
    """The two classes differ by so little that rounding changes answers, but hardly the logits."""
    model, rows = nn.Sequential(nn.Linear(32, 2)), torch.randn(400, 32)
    model[0].weight.data[1] = model[0].weight.data[0] + 0.002 * torch.randn(32)
    model[0].bias.data.zero_()
    strict, loose = (
        pocketrank.export(
            model,
            rows[:1],
            tmp_path / str(n),
            "onnx",
            "int8",
            calibration=[rows],
            max_drop=n,
            **QUICK,
        )
        for n in (1, 10)
    )
    assert "None of this file is int8" in strict.manifest.file("onnx").notes[0]
    assert_close(outputs_of(strict, "onnx", rows[:20]), model(rows[:20]))
    assert 1 < loose.manifest.file("onnx").estimated_drop <= 10


def excess(actual, expected):
    sets = [[row] for row in expected.split(1)]
    trial = Trial(sets, sets, [not expected.is_floating_point()], [classifier.TASK])
    return trial.outcome([[row] for row in actual.split(1)]).excess(max_drop=1)


@pytest.mark.parametrize("noise", [0.005, 0.1])
def test_an_agreeing_argmax_excuses_nothing(noise):
    values, errors = torch.randn(64, 8), noise * torch.randn(64, 8)
    first = torch.arange(8) == 0
    outputs = {
        "an embedding with one large entry": (values + 100 * first, errors),
        "a regression far from zero": (values + 2000 + 50 * first, 5 * errors),
        "logits masked by place": (
            (values + 20 * first).index_fill(1, torch.tensor(3), -1e9),
            errors,
        ),
        "logits masked by sample": ((values + 20 * first).masked_fill(values < 0, -1e9), errors),
    }
    for name, (expected, error) in outputs.items():
        assert (excess(expected + 2 * error, expected) > 1) == (noise == 0.1), name


def test_near_ties_count_for_less_than_clear_answers_however_unsure_the_model():
    leads = torch.cat([torch.full((10,), 0.01), torch.ones(90)])
    dense = 1e-3 * torch.stack([leads, 0 * leads], 1)
    tied, clear = dense.clone(), dense.clone()
    tied[:10], clear[-10:] = -dense[:10], -dense[-10:]
    assert classifier.TASK.drop(tied, dense) == pytest.approx(0.2)
    assert classifier.TASK.drop(clear, dense) == pytest.approx(2)


def test_scores_and_labels_have_limits_of_their_own():
    scores, labels = 0.1 + 0.8 * torch.rand(64, 5, 20), torch.randint(1000, (64, 100))
    assert excess(scores + 0.01, scores) < 1 < excess(scores + 0.08 * (scores > 0.89), scores)
    assert excess(labels * (labels > 5), labels) < 1 < excess(labels + (labels < 50), labels)


@settings(max_examples=10)
@given(
    st.integers(0, 999),
    st.sampled_from([BACKENDS["litert"].roundings[1], BACKENDS["onnx"].roundings[2]]),
)
def test_equalising_keeps_the_function(seed, rounding):
    torch.manual_seed(seed)
    convs = [nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 6, 1)]
    linears = [nn.Flatten(), nn.Linear(24, 8), nn.LeakyReLU(), nn.Linear(8, 5)]
    model = nn.Sequential(*convs, nn.Conv2d(6, 6, 1, groups=6), *linears)
    for parameter in model.parameters():
        parameter.data *= 10 ** torch.randn(len(parameter), *[1] * (parameter.ndim - 1))
    images = torch.randn(8, 3, 4, 4) * 10 ** torch.randn(3, 1, 1)
    lowered = pocketrank.lower(model, images).graph
    unseen = 3 * torch.randn_like(images)
    assert_close(prepare(lowered, rounding, [[images]]).module(unseen), model(unseen))


@given(st.lists(st.sampled_from(Role), max_size=8))
def test_arithmetic_is_narrow_only_between_stages(chain):
    narrow = narrow_steps({n: Step(role, [n], [n + 1]) for n, role in enumerate(chain)})
    for place, role in enumerate(chain):
        sides = (reversed(chain[:place]), chain[place + 1 :])
        ends = [next((r for r in side if r in (Role.STAGE, Role.FLOAT)), None) for side in sides]
        if role in (Role.STAGE, Role.FLOAT):
            assert (place in narrow) == (role is Role.STAGE)
        elif role is Role.BRIDGE:
            assert (place in narrow) == (ends == [Role.STAGE, Role.STAGE])
