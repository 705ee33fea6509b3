"""The vendors' exporters, called on the factorized model as their own guides show."""

from pathlib import Path

import torch


def convert(format_name: str, saved: Path, out: Path) -> None:
    model, example = torch.load(saved, weights_only=False)
    if format_name == "onnx":
        torch.onnx.export(model, (example,), out, dynamo=True, external_data=False)
    elif format_name == "litert":
        import litert_torch

        litert_torch.convert(model, (example,)).export(str(out))
    else:
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower

        program = torch.export.export(model, (example,))
        edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        out.write_bytes(edge.to_executorch().buffer)
