"""The names and kinds of a graph's operations."""

import operator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.fx import Node

RESHAPES = {
    *("view", "view_copy", "_unsafe_view", "reshape", "view_as", "reshape_as", "flatten"),
    *("unflatten", "squeeze", "unsqueeze", "contiguous", "clone", "alias", "detach", "dropout"),
    *("expand", "feature_dropout", "to", "_to_copy", "type_as"),
}
PERMUTES = {
    *("permute", "permute_copy", "transpose", "t", "numpy_T", "mT", "movedim", "moveaxis"),
    *("swapaxes", "swapdims"),
}
CONVS = frozenset({"conv1d", "conv2d", "conv3d"})
TRANSPOSED_CONVS = frozenset({"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"})
MATMULS = frozenset({"matmul", "mm", "bmm", "addmm"})
LOOKUPS = frozenset({"embedding", "index", "index_select"})
LOOPS = frozenset({"recur", "lstm", "gru", "rnn_tanh", "rnn_relu"})
WEIGHTED = {"linear"} | CONVS | TRANSPOSED_CONVS | MATMULS | LOOKUPS | LOOPS
BATCH_NORMS = {"batch_norm", "_native_batch_norm_legit_no_training"}


def op_name(node: "Node") -> str:
    """Such as "add" for `aten.add.Tensor`. Empty for inputs, constants and sums of sizes."""
    name = getattr(node.target, "__name__", "").partition(".")[0]
    return "" if name != "getitem" and node.target is getattr(operator, name, None) else name


def named_arguments(node: "Node") -> dict[str, Any]:
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {entry.name: entry.default_value for entry in schema}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def is_random(node: "Node") -> bool:
    draws = ("rand", "bernoulli", "multinomial", "normal", "uniform", "exponential", "poisson")
    return op_name(node).startswith(draws)
