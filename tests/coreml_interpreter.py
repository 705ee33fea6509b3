"""Evaluates a saved ML program op by op, since Core ML itself runs only on macOS."""

import numpy as np
import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map


def _conv(x, weight, strides, pad_type, pad, dilations, groups, bias=None):
    assert pad_type in ("valid", "custom")
    sides = pad.reshape(-1, 2).flip(0).reshape(-1).tolist() if pad_type == "custom" else [0, 0]
    conv = {3: functional.conv1d, 4: functional.conv2d}[x.dim()]
    x = functional.pad(x, sides)
    return conv(x, weight, bias, strides.tolist(), 0, dilations.tolist(), int(groups))


def _matmul(x, y, transpose_x, transpose_y):
    return (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)


def _gather(x, indices, axis, batch_dims, validate_indices):
    assert (axis, batch_dims) == (0, 0)
    return x[indices.long()]


def _slice(x, begin, end, stride=None, begin_mask=None, end_mask=None, squeeze_mask=None):
    def at(option, axis):
        return None if option is None else int(option[axis])

    def piece(axis):
        start = None if at(begin_mask, axis) else at(begin, axis)
        stop = None if at(end_mask, axis) else at(end, axis)
        return at(begin, axis) if at(squeeze_mask, axis) else slice(start, stop, at(stride, axis))

    return x[tuple(map(piece, range(x.dim())))]


def _cast(x, dtype):
    return x.half().float() if dtype == "fp16" else x.float() if dtype == "fp32" else x.long()


def _scatter(data, indices, updates, axis, mode, validate_indices):
    assert (axis, mode) == (0, "update")
    return data.index_put((indices.long(),), updates)


def _lstm(x, initial_h, initial_c, weight_ih, weight_hh, bias, direction, **_activations):
    assert direction == "forward"
    hidden, cell, outputs = initial_h, initial_c, []
    for row in x:
        gates = functional.linear(row, weight_ih, bias) + functional.linear(hidden, weight_hh)
        entering, kept, leaving, candidate = gates.chunk(4, 1)
        cell = kept.sigmoid() * cell + entering.sigmoid() * candidate.tanh()
        hidden = leaving.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs), hidden, cell


OPS = {
    "lstm": _lstm,
    "reverse": lambda x, axes: x.flip(axes.tolist()),
    "split": lambda x, split_sizes, axis: x.split(split_sizes.tolist(), int(axis)),
    "less": lambda x, y: x < y,
    "shape": lambda x: torch.tensor(x.shape),
    "fill": lambda shape, value: torch.full(shape.tolist(), float(value)),
    "scatter": _scatter,
    "slice_by_size": lambda x, begin, size: x[
        tuple(slice(at, None if n < 0 else at + n) for at, n in zip(begin, size, strict=True))
    ],
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "floor_div": lambda x, y: x // y,
    "real_div": lambda x, y: x / y,
    "floor": lambda x: x.floor(),
    "greater_equal": lambda x, y: x >= y,
    "select": lambda cond, a, b: torch.where(cond, a, b),
    "relu": lambda x: x.relu(),
    "tanh": lambda x: x.tanh(),
    "sigmoid": lambda x: x.sigmoid(),
    "concat": lambda values, axis, interleave: torch.cat(torch.atleast_1d(values), int(axis)),
    "stack": lambda values, axis: torch.stack(values, int(axis)),
    "expand_dims": lambda x, axes: x.unsqueeze(int(axes)),
    "squeeze": lambda x, axes: x.squeeze(axes.tolist()),
    "slice_by_index": _slice,
    "identity": lambda x: x,
    "reshape": lambda x, shape: x.reshape(shape.tolist()),
    "transpose": lambda x, perm: x.permute(perm.tolist()),
    "linear": lambda x, weight, bias=None: functional.linear(x, weight, bias),
    "cast": _cast,
    "conv": _conv,
    "gather": _gather,
    "matmul": _matmul,
}


def _constant(value):
    if isinstance(value, str):
        return value
    tensor = torch.from_numpy(np.array(value))
    return tensor.float() if tensor.is_floating_point() else tensor


def _run_block(block, values):
    for op in block.operations:
        if op.op_type == "while_loop":
            results = _run_loop(op, values)
        elif op.op_type == "const":
            results = [_constant(op.outputs[0].val)]
        elif op.op_type.startswith("constexpr"):
            results = [_constant(op.materialized_val_inference())]
        else:
            operands = tree_map(lambda var: values[var.name], dict(op.inputs))
            results = tree_leaves(OPS[op.op_type](**operands))
        values.update(zip((var.name for var in op.outputs), results, strict=True))
    return [values[var.name] for var in block.outputs]


def _run_loop(op, values):
    def run(block, carried):
        names = (var.name for var in block.inputs)
        return _run_block(block, values | dict(zip(names, carried, strict=True)))

    (condition, body), carried = op.blocks, [values[var.name] for var in op.loop_vars]
    while run(condition, carried)[0]:
        carried = run(body, carried)
    return carried


def run_coreml(path, inputs):
    import coremltools
    from coremltools.converters.mil.frontend.milproto.load import load

    spec = coremltools.utils.load_spec(str(path))
    weights = path / "Data/com.apple.CoreML/weights"
    function = load(spec, spec.specificationVersion, str(weights)).functions["main"]
    values = dict(zip((entry.name for entry in spec.description.input), inputs, strict=True))
    _run_block(function, values)
    return [values[entry.name] for entry in spec.description.output]
