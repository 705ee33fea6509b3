"""Runs `.tflite` files through LiteRT's GPU compiler, with no CPU to fall back on.

For each `X.tflite` given, it feeds `X.in.npz` and writes `X.out.npz`, unless the file is refused.
The driver is chosen as a process starts, which is why this is a program.
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.environment import Environment
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.options import GpuOptions, HardwareAccelerator, Options


def outputs_of(path, environment):
    options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=True))
    try:
        model = CompiledModel.from_file(str(path), options=options, environment=environment)
    except RuntimeError:
        return None
    assert model.is_fully_accelerated()
    # A signature need not keep the graph's order, which is the manifest's.
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    reader = Interpreter(str(path), experimental_op_resolver_type=plain)
    ((key, signature),) = reader._get_full_signature_list().items()
    inputs, outputs = {}, {}
    arrays = np.load(path.with_suffix(".in.npz")).values()
    for port, array in zip(reader.get_input_details(), arrays, strict=True):
        if array.size != port["shape"].prod():
            return None
        name = next(name for name, index in signature["inputs"].items() if index == port["index"])
        inputs[name] = model.create_input_buffer_by_name(key, name)
        inputs[name].write(array.astype(port["dtype"]))
    for name in signature["outputs"]:
        outputs[name] = model.create_output_buffer_by_name(key, name)
    model.run_by_name(key, inputs, outputs)
    buffers = {index: outputs[name] for name, index in signature["outputs"].items()}
    return [
        buffers[port["index"]].read(int(port["shape"].prod()), port["dtype"]).reshape(port["shape"])
        for port in reader.get_output_details()
    ]


if __name__ == "__main__":
    shared = Environment.create()
    for file in map(Path, sys.argv[1:]):
        print(f"Compiling {file}", file=sys.stderr, flush=True)
        if (found := outputs_of(file, shared)) is not None:
            np.savez(file.with_suffix(".out.npz"), *found)
