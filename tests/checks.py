"""Assertions shared by the export tests. They compare on their own inputs, not the bundle's."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.utils._pytree import tree_leaves

from pocketbench.host import host_runner
from pocketbench.protocol import Job, ModelTask, TensorFile
from pocketrank.backends import BACKENDS
from pocketrank.backends.processes import in_process, new_log

FORMATS = list(BACKENDS)


def assert_close(actual, expected, tolerance=1e-4):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    assert [tensor.shape for tensor in actual] == [tensor.shape for tensor in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.double() - theirs.double()).norm() <= tolerance * theirs.double().norm()


def run_file(format_name, path, inputs):
    if format_name == "coreml":
        backend, arrays = BACKENDS[format_name], [x.numpy() for x in inputs]
        (outputs,) = in_process(new_log(), backend, backend.evaluate, path, [arrays])
        return list(map(torch.from_numpy, outputs))
    with TemporaryDirectory() as name:
        folder = Path(name)
        files = [TensorFile.write(x.numpy(), folder, f"in{n}") for n, x in enumerate(inputs)]
        task = ModelTask(format=format_name, path=str(path), input_sets=[files])
        (result,) = host_runner().run(Job(models=[task]), folder).models
        assert result.error is None
        return [torch.from_numpy(file.read(folder)) for file in result.output_sets[0]]


def contents(bundle, file):
    backend = BACKENDS[file.format]
    return in_process(new_log(), backend, backend.read, bundle.path / file.path)


def assert_matches(bundle, model, inputs, formats=FORMATS, tolerance=1e-4):
    assert not bundle.manifest.failures
    files = [file for file in bundle.manifest.files if file.format in formats]
    assert {file.format for file in files} == set(formats)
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
