"""Every way of writing a factorized layer is found, and lowers to the same function."""

import pytest
import tltorch
import torch
from torch import nn
from torch.nn import functional

import pocketrank
from checks import assert_close
from models import Function, randomized, tltorch_conv, tltorch_linear, torchtt_linear
from pocketrank.capture.program import capture

LOWERED_OPS = {"linear", "conv2d", "reshape", "permute", "add", "mul", "relu"}
LOOKUP_OPS = {"embedding", "floor_divide", "sub", "matmul"}


def ops_of(lowered):
    calls = [node for node in lowered.graph.graph.nodes if node.op == "call_function"]
    return [str(node.target).split(".")[1] for node in calls]


def check(model, x, kinds, allowed=LOWERED_OPS, fresh=None):
    assert [layer.spec.kind for layer in capture(model, (x,)).factorized_layers] == kinds
    fresh = torch.randn_like(x) if fresh is None else fresh
    lowered = pocketrank.lower(model, (x,), prefer="size")
    assert_close(lowered(fresh), model(fresh))
    assert allowed is None or set(ops_of(lowered)) <= allowed
    return lowered


@pytest.mark.parametrize("batch", [(), (1,), (3,), (2, 3)])
def test_torchtt(batch):
    check(torchtt_linear((3, 4, 5), (4, 2, 6), 3), torch.randn(*batch, 3, 4, 5), ["TT linear"])


@pytest.mark.parametrize("implementation", ["factorized", "reconstructed"])
@pytest.mark.parametrize("family", ["blocktt", "CP", "Tucker"])
def test_tltorch_linear(family, implementation):
    model = tltorch_linear((4, 5, 6), (3, 4, 7), 3, family, implementation=implementation)
    check(model, torch.randn(2, 3, 120), [f"{family.replace('blocktt', 'TT')} linear"])


@pytest.mark.parametrize("kernel", [(3,), (3, 3), (1, 3), (1, 1)])
@pytest.mark.parametrize(
    ("family", "implementation"),
    [("CP", "mobilenet")]
    + [(f, i) for f in ("CP", "Tucker", "TT") for i in ("factorized", "reconstructed")],
)
def test_tltorch_conv(family, implementation, kernel):
    model = tltorch_conv(6, 10, kernel, 3, family, implementation=implementation, padding=1)
    x = torch.randn(2, 6, *[7, 9][: len(kernel)])
    (layer,) = capture(model, (x,)).factorized_layers
    assert kernel != (3, 3) or layer.spec.kind == f"{family} conv"
    check(model, x, [layer.spec.kind])


@pytest.mark.parametrize("family", ["CP", "Tucker", "TT"])
def test_tltorch_regression_layer(family):
    model = randomized(tltorch.TRL((6, 4, 5), (7, 3), bias=True, factorization=family, rank=3))
    check(model, torch.randn(2, 6, 4, 5), [f"{family} linear"])


def test_tltorch_contraction_layer():
    model = randomized(tltorch.TCL((6, 4, 5), (3, 2, 4)))
    check(model, torch.randn(2, 6, 4, 5), ["Kronecker linear"])


@pytest.mark.parametrize("family", ["blocktt", "CP", "Tucker"])
def test_tltorch_embedding(family):
    model = randomized(tltorch.FactorizedEmbedding(720, 64, factorization=family, rank=3))
    kind = f"{family.replace('blocktt', 'TT')} embedding"
    ids = torch.zeros(2, 5, dtype=torch.long)
    check(model, ids, [kind], LOWERED_OPS | LOOKUP_OPS, fresh=torch.randint(720, (2, 5)))


def test_tltorch_layers_that_share_one_factorized_tensor():
    joint = tltorch_linear((4, 4), (4, 4), 3, "cp", n_layers=2)
    check(nn.Sequential(joint[0], nn.ReLU(), joint[1]), torch.randn(2, 16), ["CP linear"] * 2)


HAND_WRITTEN = {
    "einsum": (
        lambda x, a, b: torch.einsum("...ij,imr,rjn->...mn", x, a, b),
        [(4, 5, 3), (3, 6, 7)],
        "TT",
    ),
    "implicit output": (
        lambda x, a, b: torch.einsum("aij,imr,rjn", x, a, b),
        [(4, 5, 3), (3, 6, 7)],
        "TT",
    ),
    "tensordot": (
        lambda x, a, b: torch.tensordot(torch.tensordot(x, a, ([1], [0])), b, ([3, 1], [0, 1])),
        [(4, 5, 3), (3, 6, 7)],
        "TT",
    ),
    "matmul": (
        lambda x, a, b: (a @ (x.reshape(-1, 6) @ b).reshape(2, 12, 7)).flatten(1),
        [(5, 12), (6, 21)],
        "TT",
    ),
    "low rank": (
        lambda x, a, s, b: ((x.flatten(1) @ a) * s) @ b.t() / 3,
        [(24, 3), (3,), (9, 3)],
        "low-rank",
    ),
    "ring": (
        lambda x, a, b, c: torch.einsum("zij,pimq,qjr,rnp->zmn", x, a, b, c),
        [(2, 4, 5, 3), (3, 6, 2), (2, 7, 2)],
        "tensor network",
    ),
    "sum of Kronecker products": (
        lambda x, a, b, c: torch.einsum("zij,imr,jnr,kr->zmnk", x, a, b, c),
        [(4, 5, 3), (6, 7, 3), (2, 3)],
        "CP",
    ),
    "rebuilt weight": (
        lambda x, a, b: functional.linear(
            x.flatten(1), torch.einsum("imr,rjn->mnij", a, b).reshape(35, 24)
        ),
        [(4, 5, 3), (3, 6, 7)],
        "TT",
    ),
    "one factor twice": (lambda x, a: x @ a @ a.t(), [(6, 2)], "low-rank"),
}


@pytest.mark.parametrize("style", HAND_WRITTEN)
@pytest.mark.parametrize("saved", [False, True], ids=["module", "pt2"])
def test_hand_written(style, saved, tmp_path):
    function, shapes, family = HAND_WRITTEN[style]
    model, x = Function(function, *shapes), torch.randn(2, 4, 6)
    if saved:
        torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
        model = torch.export.load(tmp_path / "model.pt2").module()
    check(model, x, [f"{family} linear"])


def test_a_decomposed_program_is_recognised():
    model = nn.Sequential(tltorch_conv(6, 10, (3, 3), 4, "cp"), randomized(nn.BatchNorm2d(10)))
    x = torch.randn(1, 6, 8, 8)
    check(torch.export.export(model, (x,)).run_decompositions().module(), x, ["CP conv"])


def test_batch_norm_bias_and_cp_weights_fold_into_the_factors():
    conv = tltorch_conv(16, 32, (3, 3), 16, "cp", padding=1)
    model = nn.Sequential(conv, randomized(nn.BatchNorm2d(32)), nn.ReLU(inplace=True))
    check(model, torch.randn(1, 16, 12, 12), ["CP conv"], allowed={"conv2d", "relu"})


def test_batch_norm_that_fits_no_core_is_still_applied():
    model = nn.Sequential(tltorch_linear((4, 6), (5, 7), 2), randomized(nn.BatchNorm1d(35)))
    check(model, torch.randn(3, 24), ["TT linear"])


def test_a_layer_hands_its_transpose_to_the_next_across_an_activation():
    layer, head = torchtt_linear((8, 8, 8), (8, 8, 8), 4), randomized(nn.Linear(512, 10))
    model, x = nn.Sequential(layer, nn.ReLU(), nn.Flatten(), head), torch.randn(4, 8, 8, 8)
    ops = ops_of(check(model, x, ["TT linear"]))
    assert capture(model, (x,)).layers[1].producer is not None
    assert "permute" not in ops[ops.index("add") - 1 :]


def test_a_layer_called_twice_keeps_one_copy_of_its_weights():
    layer, x = tltorch_conv(8, 8, (3, 3), 4, "cp", padding=1), torch.randn(1, 8, 6, 6)
    once = check(layer, x, ["CP conv"])
    twice = check(nn.Sequential(layer, nn.ReLU(), layer), x, ["CP conv"] * 2)
    assert len(list(twice.buffers())) == len(list(once.buffers()))


def test_layers_without_anything_between_them_stay_apart():
    layers = [tltorch_linear((4, 4), (4, 4), 2, bias=False) for _ in range(2)]
    check(nn.Sequential(*layers), torch.randn(2, 16), ["TT linear"] * 2)


ORDINARY = {
    "bottleneck": lambda: nn.Sequential(
        nn.Conv2d(4, 2, 1, bias=False), nn.BatchNorm2d(2), nn.Conv2d(2, 8, 1)
    ),
    "separable": lambda: nn.Sequential(
        nn.Conv2d(4, 4, 3, groups=4, bias=False), nn.Conv2d(4, 8, 1)
    ),
    "stacked kernels": lambda: nn.Sequential(nn.Conv2d(4, 2, 3, bias=False), nn.Conv2d(2, 8, 3)),
    "biased linears": lambda: nn.Sequential(nn.Linear(6, 2), nn.Linear(2, 6)),
    "transposed conv": lambda: nn.Sequential(
        nn.Conv2d(4, 2, 1, bias=False), nn.ConvTranspose2d(2, 3, 2)
    ),
    "weights per position": lambda: Function(
        lambda x, w: torch.einsum("bchw,cwv->bchv", x, w), (4, 6, 5)
    ),
    "two activations": lambda: Function(lambda x, w: (x @ w) @ x, (6, 6)),
    "sum of weights": lambda: Function(lambda x, w, a, b: x @ (w + a @ b), (6, 6), (6, 2), (2, 6)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_layers_pass_through(name):
    """Merging these would invent a slow dense baseline, and with it a false speed-up."""
    check(randomized(ORDINARY[name]()), torch.randn(2, 4, 6, 6), [], allowed=None)


def test_a_value_used_twice_is_not_swallowed():
    def residual(x, a, b):
        inner = x @ a
        return torch.cat([inner @ b, inner], dim=1)

    check(Function(residual, (6, 2), (2, 6)), torch.randn(3, 6), [], allowed=None)


def test_structured_inputs_and_outputs_keep_their_form():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = tltorch_linear((4, 4), (4, 4), 2)

        def forward(self, x, extra, double=False):
            return {"sum": self.layer(x) + extra, "nothing": None, "twice": x * (1 + double)}

    model, inputs = Model(), {"x": torch.randn(2, 16), "extra": torch.randn(16), "double": True}
    actual, expected = pocketrank.lower(model, inputs)(**inputs), model(**inputs)
    assert actual.pop("nothing") is expected.pop("nothing")
    assert_close(actual, expected)


def test_the_callers_model_is_untouched():
    model = nn.Sequential(tltorch_conv(4, 4, (3, 3), 2, "cp"), nn.BatchNorm2d(4), nn.Dropout())
    before = {name: value.clone() for name, value in model.train().state_dict().items()}
    x = torch.randn(2, 4, 6, 6)
    lowered = pocketrank.lower(model, (x,))
    assert all(module.training for module in model.modules())
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert_close(lowered(x), model.eval()(x))


def test_a_rebuilt_weight_of_a_terabyte_is_never_built():
    model = tltorch_linear((32, 32, 32, 16), (32, 32, 32, 16), 2, implementation="reconstructed")
    x = torch.randn(1, 2**19)
    lowered = pocketrank.lower(model, (x,))
    model.implementation = "factorized"
    assert_close(lowered(x), model(x))


def test_data_dependent_control_flow_names_the_line():
    def branching(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(pocketrank.PocketError, match=r"test_capture.py:\d+ \(return x if x.sum"):
        pocketrank.lower(Function(branching), (torch.randn(2),))


def test_nan_weights_name_the_layer():
    model = nn.Sequential(nn.Identity(), torchtt_linear((2, 3), (3, 2), 2))
    model[1].cores[0].data[0, 0, 0, 0] = float("nan")
    with pytest.raises(pocketrank.PocketError, match=r"1\.cores\.0 holds NaN"):
        pocketrank.lower(model, (torch.randn(1, 2, 3),))


def reused(x, first, second):
    inner = x @ first
    return (inner @ second).sum() + inner.sum()


@pytest.mark.parametrize(
    ("model", "shape", "reason"),
    [
        (Function(reused, (6, 2), (2, 6)), (1, 6), "used twice"),
        (
            nn.Sequential(nn.Conv2d(4, 2, 3, bias=False), nn.Conv2d(2, 4, 3, bias=False)),
            (1, 4, 9, 9),
            "`conv2d` in 1 (Conv2d): kernels along more than two axes, or two along one",
        ),
        (nn.Sequential(nn.Linear(6, 2), nn.Linear(2, 6)), (1, 6), None),
        (nn.Sequential(nn.Linear(6, 2, bias=False), nn.Linear(2, 6)), (1, 6), None),
    ],
)
def test_a_stretch_that_only_looks_factorized_has_its_reason(model, shape, reason):
    found = capture(model, torch.randn(shape)).unrecognised
    assert [reason in line for line in found] == [True] * bool(reason)
