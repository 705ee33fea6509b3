"""Assertions shared by the export tests. They compare on their own inputs, not the bundle's."""

import torch
from torch.utils._pytree import tree_leaves

from pocketrank.backends import BACKENDS
from pocketrank.backends.processes import in_process, new_log
from pocketrank.bundle import running

FORMATS = list(BACKENDS)


def assert_close(actual, expected, tolerance=1e-4):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    assert [tensor.shape for tensor in actual] == [tensor.shape for tensor in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.double() - theirs.double()).norm() <= tolerance * theirs.double().norm()


def run_files(format_name, path, input_sets):
    backend = BACKENDS[format_name]
    if backend.has("evaluate"):
        arrays = [[x.numpy() for x in inputs] for inputs in input_sets]
        results = in_process(new_log(), backend, backend.evaluate, path, arrays)
    else:
        results = running.run_file(format_name, path, input_sets)
    return [list(map(torch.from_numpy, outputs)) for outputs in results]


def run_file(format_name, path, inputs):
    return run_files(format_name, path, [inputs])[0]


def contents(bundle, file):
    backend = BACKENDS[file.format]
    return in_process(new_log(), backend, backend.read, bundle.path / file.path)


def assert_matches(bundle, model, inputs, formats=FORMATS, tolerance=1e-4):
    assert not bundle.manifest.failures
    files = [file for file in bundle.manifest.files if file.format in formats]
    assert {file.format for file in files} == set(formats)
    assert not any("None of this file" in note for file in files for note in file.notes)
    with torch.no_grad():
        expected = model(*inputs)
    for file in files:
        assert_close(run_file(file.format, bundle.path / file.path, inputs), expected, tolerance)


def assert_mobile_friendly(bundle):
    """Rank 4 at most but for the outputs' last reshape, no einsum, every contraction delegated."""
    outputs = {tuple(port.shape) for port in bundle.manifest.outputs}
    for file in bundle.manifest.files:
        ops = contents(bundle, file).ops
        assert any(op.inner for op in ops)
        for op in ops:
            assert len(op.output) <= 4 or op.output in outputs, (file.path, op)
            assert "einsum" not in op.name.lower() and "." not in op.name, (file.path, op)
            assert not (op.inner and op.delegated is False), (file.path, op)
