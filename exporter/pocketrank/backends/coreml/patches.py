"""Every change to coremltools' internals, each with the wrong file that it prevents."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from coremltools.converters.mil import Builder
from coremltools.converters.mil.frontend.torch import ops, utils
from coremltools.converters.mil.mil import Var, types
from coremltools.converters.mil.mil.passes import helper, pass_pipeline
from coremltools.converters.mil.mil.passes.defs import (
    optimize_conv,
    optimize_linear,
    optimize_repeat_ops,
)
from coremltools.converters.mil.mil.passes.defs.cleanup import const_deduplication

WRONG_PASSES = {
    "common::add_int16_cast": "wraps the integers that it gathers or squeezes at 32,767",
    "common::divide_to_multiply": "makes 41 / 41 less than 1, which `floor` turns into 0",
    "common::fuse_elementwise_to_batchnorm": "adds an epsilon, and loses broadcasting",
    "common::fuse_matmul_weight_bias": "turns `b - x @ w` into `x @ w - b`",
    "common::fuse_reduce_mean": "takes `sum / (count + 0.005)` for a mean",
    "common::use_reflection_padding": "takes other slices for a mirrored border",
    "mil_backend::fuse_pow2_sqrt": "turns `sqrt(x ** 2)` into `x`",
}


def _drop_wrong_passes() -> None:
    """From every pipeline, since quantizing and pruning run their own."""
    pipelines = pass_pipeline.PassPipeline._PIPELINE_NAME_TO_PASSES.values()
    for names in (pass_pipeline._COMMON_PASSES, *pipelines):
        names[:] = [name for name in names if name not in WRONG_PASSES]


def _compare_constants_closely() -> None:
    """Constants within 0.001 of GELU's made a formula GELU, and tiny tables all became one."""
    helper._check_var_scalar_value.__defaults__ = (1e-5,)
    const_deduplication.DTYPE2ATOL = dict.fromkeys(const_deduplication.DTYPE2ATOL, 0)


def _folds_rightly(layer: Any, step: Any) -> bool:
    """Folding inverts `c / conv(x)`, negates the `c` of `conv(x) - c` for its other users too,
    drops axes that broadcasting adds, and mixes up the groups of a transposed conv."""
    if layer.outputs[0].shape != step.outputs[0].shape:
        return False
    if layer.op_type == "linear":
        return bool(step.x.rank and step.y.rank)  # It fails on a scalar.
    if layer.op_type == "conv_transpose" and (layer.groups.val > 1 or layer.x.rank > 4):
        return False
    return step.op_type != "sub" and (step.op_type != "real_div" or step.x is layer.outputs[0])


def _guard_folding() -> None:
    def guarded(fold: Callable[..., bool]) -> Callable[..., bool]:
        return lambda layer, step, *rest: _folds_rightly(layer, step) and fold(layer, step, *rest)

    for fusion in (
        optimize_conv.fuse_conv_batchnorm,
        optimize_conv.fuse_conv_bias,
        optimize_conv.fuse_conv_scale,
        optimize_linear.fuse_linear_bias,
    ):
        fusion._try_to_transform = staticmethod(guarded(fusion._try_to_transform))


def _like(variable: Any, traced: Any) -> Any:
    if not (isinstance(variable, Var) and isinstance(traced, torch.Tensor)) or traced.is_complex():
        return variable
    kind = (
        "fp32" if traced.is_floating_point() else "bool" if traced.dtype is torch.bool else "int32"
    )
    is_kind = {"fp32": types.is_float, "bool": types.is_bool, "int32": types.is_int}[kind]
    if not is_kind(variable.dtype):
        variable = Builder.cast(x=variable, dtype=kind)
    if variable.rank and not traced.dim():
        variable = Builder.squeeze(x=variable)
    return variable


def _keep_traced_types() -> None:
    """Many translations ignore `dtype`. An attention mask made by `zeros_like(mask, dtype=float)`
    stayed boolean, and so was inverted, and ids that were added to `new_zeros` became floats."""
    find = ops._TORCH_OPS_REGISTRY.get_func

    def find_conforming(kind: str) -> Any:
        translate = find(kind)

        def conforming(context: Any, node: Any) -> None:
            translate(context, node)
            if node.name in context:
                variable = _like(context[node.name], node.meta.get("val"))
                # An op that does nothing returns its operand, which as an output is then renamed.
                if node.name in context.torch_graph.outputs and variable.name != node.name:
                    variable = Builder.identity(x=variable)
                context.add(variable, node.name, override=True)

        return translate and conforming

    ops._TORCH_OPS_REGISTRY.get_func = find_conforming


def _take_bytes() -> None:
    """It fails on an input of bytes, such as an image. Core ML takes integers as int32."""
    utils.TORCH_DTYPE_TO_MIL_DTYPE.update(dict.fromkeys((torch.uint8, torch.int8), types.int32))


def _stop_transposes_at_whole_reductions() -> None:
    """The pass that moves transposes fails at a reduction that names no axes, as `x.mean()`."""
    mover = optimize_repeat_ops._TransposeOptimization
    move_past = mover._visit_axis_update_op

    def visit(self: Any, op: Any) -> None:
        is_whole = op.op_type.startswith("reduce_") and "axes" not in op.inputs
        (mover._visit_materialize_op if is_whole else move_past)(self, op)

    mover._visit_axis_update_op = visit


@cache
def apply_patches() -> None:
    _drop_wrong_passes()
    _compare_constants_closely()
    _guard_folding()
    _keep_traced_types()
    _take_bytes()
    _stop_transposes_at_whole_reductions()
