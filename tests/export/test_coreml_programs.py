"""The evaluator and the patches of coremltools, on programs written op by op."""

from inspect import signature

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrank.backends import BACKENDS
from pocketrank.backends.base import NotEvaluated

BACKENDS["coreml"].load()

from coremltools import target  # noqa: E402
from coremltools.converters.mil import Builder as mb  # noqa: E402
from coremltools.converters.mil.mil import types  # noqa: E402
from coremltools.converters.mil.mil.passes import helper  # noqa: E402
from coremltools.converters.mil.mil.passes.pass_pipeline import PassPipeline  # noqa: E402
from coremltools.converters.mil.mil.passes.pass_registry import PASS_REGISTRY  # noqa: E402

from pocketrank.backends.coreml.block import Block  # noqa: E402
from pocketrank.backends.coreml.patches import WRONG_PASSES  # noqa: E402

X = np.random.default_rng(0).normal(size=(1, 2, 4, 4)).astype(np.float32)
CHANNELS = np.float32([2, 3]).reshape(2, 1, 1)


def program(build, x):
    spec = mb.TensorSpec(x.shape, types.numpy_type_to_builtin_type(x.dtype))
    return mb.program([spec], opset_version=target.iOS17)(build)


def run(written, x):
    return Block(written.functions["main"]).run([x])[0].numpy()


@settings(max_examples=25)
@given(st.floats(-1e6, 1e6, width=32), st.integers(-(2**31), 2**31 - 1))
def test_values_take_their_declared_types(real, whole):
    reals, wholes = np.float32([real]), np.int32([whole])
    with np.errstate(over="ignore"):
        for build, x, expected in [
            (lambda x: mb.square(x=mb.cast(x=x, dtype="fp16")), reals, reals.astype("f2") ** 2),
            (lambda x: mb.mul(x=x, y=1_000_003), wholes, wholes * 1_000_003),
            (lambda x: mb.cast(x=x, dtype="int16"), wholes, wholes.astype("i2")),
            (lambda x: mb.cast(x=x, dtype="fp32"), wholes, wholes.astype("f4")),
        ]:
            assert run(program(build, x), x) == expected


def test_epsilons_are_added_as_documented():
    zero = np.float32([0])
    assert run(program(lambda x: mb.inverse(x=x), zero), zero) == pytest.approx(1e4)
    assert run(program(lambda x: mb.rsqrt(x=x), zero), zero) == pytest.approx(1e6)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: mb.band_part(x=x, lower=1, upper=0),
        lambda x: mb.clamped_relu(x=x, alpha=0.1, beta=0.5),
        lambda x: mb.cumsum(x=x, axis=2, reverse=True),
        lambda x: mb.flatten2d(x=x, axis=2),
        lambda x: mb.gather(x=x, indices=[[3, 0], [1, 1]], axis=-2),
        lambda x: mb.layer_norm(x=x, axes=[1], gamma=CHANNELS.ravel(), beta=CHANNELS.ravel()),
        lambda x: mb.pad(x=x, pad=[1, 2, 0, 1], mode="reflect"),
        lambda x: mb.reduce_log_sum_exp(x=x, axes=[1, -1]),
        lambda x: mb.reduce_prod(x=x, axes=[2], keep_dims=True),
        lambda x: mb.scaled_tanh(x=x, alpha=2.0, beta=0.5),
        lambda x: mb.slice_by_index(
            x=x, begin=[0, 1, 3, 0], end=[1, 2, 0, 4], stride=[1, 1, -2, 3]
        ),
        lambda x: mb.softplus_parametric(x=x, alpha=CHANNELS.ravel(), beta=-CHANNELS.ravel()),
        lambda x: mb.thresholded_relu(x=x, alpha=0.5),
        lambda x: mb.topk(x=x, k=2, axis=2, ascending=True)[0],
    ],
)
def test_kernels_agree_with_the_values_that_coremltools_infers(build):
    inferred = program(lambda x: build(mb.const(val=X.copy())), X).functions["main"].outputs[0].val
    np.testing.assert_allclose(run(program(build, X), X), inferred, 1e-5, 1e-6)


def test_an_unknown_op_is_named():
    with pytest.raises(NotEvaluated, match=r"^random_normal$"):
        run(program(lambda x: mb.add(x=x, y=mb.random_normal(shape=[1])), X), X)


def column(x, at, rows=1):
    bounds = {"begin": [0, 0, 0, at], "end": [1, 2, 4, at + 1], "stride": [1, 1, rows, 1]}
    masks = {"end_mask": [True, True, True, False], "begin_mask": [True, True, True, False]}
    return mb.slice_by_index(x=x, **bounds, **masks)


def conv(x, **options):
    return mb.conv(x=x, weight=X.reshape(2, 2, 4, 2), **options)


SPOILED = {
    "common::add_int16_cast": lambda x: mb.squeeze(x=mb.cast(x=mb.mul(x=x, y=1e6), dtype="int32")),
    "common::divide_to_multiply": lambda x: mb.floor(
        x=mb.real_div(x=mb.mul(x=mb.sign(x=x), y=41.0), y=41.0)
    ),
    "common::fuse_elementwise_to_batchnorm": lambda x: mb.add(
        x=mb.mul(x=x, y=CHANNELS), y=CHANNELS
    ),
    "common::fuse_matmul_weight_bias": lambda x: mb.sub(x=X[0, 0, 0], y=mb.matmul(x=x, y=X[0, 1])),
    "common::fuse_reduce_mean": lambda x: mb.real_div(x=mb.reduce_sum(x=x, axes=[3]), y=4.005),
    "common::use_reflection_padding": lambda x: mb.concat(
        values=[column(x, 1, -1), x, column(x, 2, -1)], axis=3
    ),
    "mil_backend::fuse_pow2_sqrt": lambda x: mb.sqrt(x=mb.pow(x=x, y=2.0)),
}


@pytest.mark.parametrize("name", WRONG_PASSES)
def test_a_dropped_pass_is_still_wrong(name):
    written = program(SPOILED[name], X)
    right = run(written, X)
    PASS_REGISTRY[name](written)
    assert not np.allclose(run(written, X), right, 1e-6, 1e-6)
    pipelines = map(PassPipeline.get_pipeline, PassPipeline.list_available_pipelines())
    assert not any(name in pipeline.passes for pipeline in [PassPipeline(), *pipelines])


def test_the_patched_internals_are_still_in_use():
    assert signature(helper._check_var_scalar_value).parameters["tol"].default == 1e-5
    tiny = np.arange(128, dtype=np.float32).reshape(128, 1, 1, 1) * 1e-15
    tiny[:101] = 0
    written = program(lambda x: mb.sub(x=mb.mul(x=x, y=tiny), y=mb.mul(x=x, y=2 * tiny)), X)
    PASS_REGISTRY["common::const_deduplication"](written)
    assert run(written, X).any()
    for step, is_folded in [(mb.mul, True), (mb.real_div, False)]:
        written = program(lambda x: step(x=CHANNELS, y=conv(x)), X)  # noqa: B023
        PASS_REGISTRY["common::fuse_conv_scale"](written)
        assert (written.functions["main"].outputs[0].op.op_type == "conv") == is_folded


@pytest.mark.parametrize("name", ["mean", "sum", "max", "min"])
def test_a_transpose_may_come_before_a_reduction_over_all_axes(name):
    reduce = getattr(mb, f"reduce_{name}")
    written = program(lambda x: reduce(x=mb.transpose(x=x, perm=[0, 2, 3, 1])), X)
    PASS_REGISTRY["common::reduce_transposes"](written)
    assert run(written, X) == pytest.approx(getattr(X, name)(), rel=1e-5)
