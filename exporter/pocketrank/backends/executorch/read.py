"""Lists what a written file holds."""

import json
import re
from collections.abc import Iterator
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

from executorch.backends.xnnpack.serialization import xnnpack_graph_serialize as serializer
from executorch.exir import schema
from executorch.exir._serialize._flatbuffer import _flatc_decompile
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.tensor import get_scalar_type

from pocketbench.manifest import TensorSpec
from pocketrank.backends.base import Contents, FileOp

PORTABLE_MATMULS = {"aten::mm": 0, "aten::bmm": 0, "aten::addmm": 1}


def _delegate_ops(blob: bytes) -> Iterator[FileOp]:
    header = serializer.XNNHeader.from_bytes(blob[: serializer.XNNHeader.EXPECTED_LENGTH])
    with TemporaryDirectory() as folder:
        schema, binary = Path(folder, "schema.fbs"), Path(folder, "graph.bin")
        schema.write_bytes(serializer._get_schema_bytes())
        binary.write_bytes(blob[header.flatbuffer_offset :][: header.flatbuffer_size])
        _flatc_decompile(folder, str(schema), str(binary), ["--raw-binary"])
        text = binary.with_suffix(".json").read_text(encoding="utf-8")
    graph = json.loads(re.sub(r"(: -?)inf\b", r"\1Infinity", text))
    entries = [entry["xvalue_union"] for entry in graph["xvalues"]]
    values = {v["id_out"]: v for v in (entry.get("tensor_value", entry) for entry in entries)}
    for node in graph["xnodes"]:
        name, fields = node["xnode_union_type"], node["xnode_union"]
        ids = {key: values[n] for key, n in fields.items() if key.endswith("_id") and n in values}
        output = tuple(next(value for key, value in ids.items() if "output" in key)["dims"])
        inner = ids["input1_id"]["dims"][-1] if name == "XNNBatchMatrixMultiply" else 0
        if "filter_id" in ids:
            inner = prod(ids["filter_id"]["dims"]) // output[-1]
        stored = [tuple(value["dims"]) for value in ids.values() if value["constant_buffer_idx"]]
        yield FileOp(name, output, stored, inner, delegated=True)


def read(path: Path) -> Contents:
    program = deserialize_pte_binary(path.read_bytes()).program
    method = program.execution_plan[0]
    ops: list[FileOp] = []
    for instruction in method.chains[0].instructions:
        call = instruction.instr_args
        if isinstance(call, schema.DelegateCall):
            place = method.delegates[call.delegate_index].processed.index
            ops += _delegate_ops(program.backend_delegate_data[place].data)
        elif isinstance(call, schema.KernelCall):
            name = method.operators[call.op_index].name
            operands = [method.values[number].val for number in call.args]
            tensors = [operand for operand in operands if isinstance(operand, schema.Tensor)]
            inner = prod(tensors[1].sizes[1:]) if name == "aten::convolution" else 0
            if name in PORTABLE_MATMULS:
                inner = tensors[PORTABLE_MATMULS[name]].sizes[-1]
            stored = [tuple(tensor.sizes) for tensor in tensors if tensor.data_buffer_idx]
            output = tuple(tensors[-1].sizes) if tensors else ()
            ops.append(FileOp(name, output, stored, inner, delegated=False))

    def spec(number: int) -> TensorSpec:
        tensor = method.values[number].val
        dtype = str(get_scalar_type(tensor.scalar_type)).removeprefix("torch.")
        return TensorSpec(shape=tensor.sizes, dtype=dtype)

    return Contents([*map(spec, method.inputs)], [*map(spec, method.outputs)], ops)
