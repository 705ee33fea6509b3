"""Core ML's ops for the ATen ops that coremltools translates wrongly or not at all."""

from collections.abc import Callable
from copy import copy
from typing import Any

from coremltools.converters.mil import Builder
from coremltools.converters.mil.frontend.torch import ops
from coremltools.converters.mil.frontend.torch.torch_op_registry import register_torch_op
from coremltools.converters.mil.mil.ops.defs._utils import promote_input_dtypes

GELU_MODES = {"none": "EXACT", "tanh": "TANH_APPROXIMATION"}
SCATTER_MODES = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _fmod(x: Any, y: Any) -> Any:
    """Core ML does not say which sign its `mod` gives, so that sees no negative operand."""
    size = Builder.mod(x=Builder.abs(x=x), y=Builder.abs(x=y))
    return Builder.mul(x=size, y=Builder.sign(x=x))


TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "alias": lambda x: x,
    "fmod": _fmod,
    # coremltools casts the quotient to a float. Only integers get here.
    "floor_divide": lambda x, y: Builder.floor_div(x=x, y=y),
    "floordiv": lambda x, y: Builder.floor_div(x=x, y=y),
    "mod": lambda x, y: Builder.mod(x=x, y=y),  # Of a dynamic batch's size.
    # By default these add an epsilon, which for `1 / x` is 0.0001.
    "log": lambda x: Builder.log(x=x, epsilon=0.0),
    "reciprocal": lambda x: Builder.real_div(x=1.0, y=x),
    "rsqrt": lambda x: Builder.rsqrt(x=x, epsilon=0.0),
}


def _register(kind: str, build: Callable[..., Any]) -> None:
    def translate(context: Any, node: Any) -> None:
        context.add(build(*promote_input_dtypes(ops._get_inputs(context, node))), node.name)

    register_torch_op(translate, torch_alias=[kind], override=True)


def _gelu(context: Any, node: Any) -> None:
    """coremltools overlooks `approximate`."""
    (approximate,) = (node.kwinputs or {}).get("approximate", ["none"])
    mode = GELU_MODES[approximate]
    context.add(Builder.gelu(x=context[node.inputs[0]], mode=mode, name=node.name))


def _lstm(context: Any, node: Any) -> None:
    """coremltools translates it only as TorchScript has it, with a name for each result."""
    scripted = copy(node)
    scripted.name = f"{node.name}_layers"
    scripted.outputs = [f"{node.name}_{part}" for part in ("sequence", "hidden", "cell")]
    ops.lstm(context, scripted)
    context.add(tuple(context[name] for name in scripted.outputs), node.name)


def _scatter_reduce(context: Any, node: Any) -> None:
    inputs = ops._get_inputs(context, node)
    mode = SCATTER_MODES.get(node.inputs[4])
    if not mode or (node.kwinputs or {}).get("include_self") == (False,):
        raise NotImplementedError("Core ML cannot scatter a mean, or leave out the values there.")
    ops._scatter(context, inputs, mode, node.name)


for kind, build in TRANSLATIONS.items():
    _register(kind, build)
register_torch_op(ops.numel, torch_alias=["sym_numel"], override=True)
register_torch_op(_gelu, torch_alias=["gelu"], override=True)
register_torch_op(_lstm, torch_alias=["lstm.input"])
register_torch_op(_scatter_reduce, torch_alias=["scatter_reduce.two"])
