"""What is timed is what ships: a probe holds the operations that the converter writes."""

import onnx
import pytest
import torch

import pocketrank
from checks import contents
from pocketrank.backends import BACKENDS
from pocketrank.backends.processes import in_process, new_log
from pocketrank.layer_files import write_layer
from pocketrank.nn import CPConv2d, TTLinear

LAYERS = {
    "tt": (lambda: TTLinear((4, 6, 8), (8, 4, 4), 3), (2, 192)),
    "cp": (lambda: CPConv2d(16, 24, 3, rank=8, stride=2, padding=1), (1, 16, 12, 12)),
}


def arithmetic(ops):
    return [(op.work, op.inner) for op in ops if op.inner]


def transposes(ops):
    return sum("transpose" in op.name.lower() for op in ops)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_probe_and_the_converted_file_hold_the_same_operations(kind, tmp_path):
    build, shape = LAYERS[kind]
    formats, x = ["executorch", "litert", "onnx"], torch.randn(shape)
    bundle = pocketrank.export(build(), x, tmp_path / "net", formats, baseline=False, tune=False)
    for file in bundle.manifest.files:
        backend, path = BACKENDS[file.format], tmp_path / file.path
        path.write_bytes(write_layer(bundle.manifest.layers[0], file.format).contents[0])
        if file.format == "onnx":  # A probe does not spell out the shapes inside it.
            onnx.shape_inference.infer_shapes_path(path)
        probe, shipped = (
            in_process(new_log(), backend, backend.read, path).ops,
            contents(bundle, file).ops,
        )
        assert arithmetic(probe) == arithmetic(shipped) != []
        # A conv layer's file also turns the whole model's input and output channels-last.
        assert 0 <= transposes(shipped) - transposes(probe) <= 2 * (kind == "cp")
