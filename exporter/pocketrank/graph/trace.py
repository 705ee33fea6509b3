"""Traces a model into a flat, functional ATen graph."""

import io
import traceback
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends import opt_einsum
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node

from pocketbench.errors import PocketError
from pocketrank.graph.adapters import adapted
from pocketrank.graph.batch import at_least_two, batch_shapes
from pocketrank.graph.ops import named_arguments, op_name
from pocketrank.graph.patches import patched_tracer
from pocketrank.graph.reference import Reference, first_line

aten = torch.ops.aten


@dataclass(frozen=True)
class Trace:
    """`module` maps flat tensors to flat tensors; `output_leaves` has None where one goes."""

    module: GraphModule
    input_names: list[str]
    batched: list[bool]
    output_leaves: list[Any]
    output_structure: Any
    # For each stored tensor, its name in the model.
    stored_names: dict[str, Any]


def _explain(error: Exception, dynamic_batch: bool) -> PocketError:
    torch_root, standard_library = Path(torch.__file__).parent, Path(traceback.__file__).parent
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)[1:]
        if not Path(frame.filename).is_relative_to(torch_root)
        and Path(frame.filename).parent != standard_library
    ]
    where = f" at {frames[-1].filename}:{frames[-1].lineno} ({frames[-1].line})" if frames else ""
    if "data-dependent" in str(error).lower():
        return PocketError(
            f"The model branches on the values in a tensor{where}, which a trace cannot follow. "
            "Rewrite that line with torch.where."
        )
    if dynamic_batch and "batch" in str(error):
        return PocketError(
            f"The model fixes its batch size{where}, so it cannot have a dynamic batch. "
            "Export without one, or take the batch size from the input's shape."
        )
    return PocketError(f"torch.export cannot trace the model{where}: {first_line(error)}")


def _export(reference: Reference, batched: list[bool]) -> ExportedProgram:
    example, shapes = reference.example, None
    if any(batched):
        example = at_least_two(example, batched)
        shapes = torch.export.ShapesCollection()
        for tensor, shape in zip(example, batch_shapes(example, batched), strict=True):
            shapes[tensor] = shape
    arguments, options = reference.arguments(example)
    try:
        # A failed trace prints its whole graph, and einsum's path search would fix the batch.
        with (
            adapted(reference.module),
            redirect_stderr(io.StringIO()),
            opt_einsum.flags(enabled=not any(batched)),
            patched_tracer(),
        ):
            program = torch.export.export(
                reference.module, arguments, options, dynamic_shapes=shapes
            )
            if any(map(_needs_functionalizing, program.graph.nodes)):
                program = program.run_decompositions({})
    except Exception as error:
        raise _explain(error, any(batched)) from error
    return program


def _needs_functionalizing(node: Node) -> bool:
    mutates = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    return mutates or isinstance(node.target, torch._ops.HigherOrderOperator)


def _refuse_state(program: ExportedProgram) -> None:
    for output in program.graph_signature.output_specs:
        if output.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION):
            raise PocketError(
                f"The model changes {output.target} as it runs. Trace it in eval mode, "
                "and pass any state in as an input and out as an output."
            )
    for node in program.graph.nodes:
        named = named_arguments(node) if "dropout" in op_name(node) else {}
        if named.get("train") and named.get("p"):
            raise PocketError(
                "The model applies dropout even in eval mode. Pass training=self.training to "
                "functional dropout, and call eval() before saving a .pt2 file."
            )


def require_sound(name: str, tensor: Tensor, is_parameter: bool) -> None:
    """A buffer may hold infinities, as a mask does."""
    is_learned = is_parameter or "running_" in name
    ends = torch.stack(tensor.aminmax()) if tensor.is_floating_point() and tensor.numel() else None
    if ends is not None and (ends.isnan().any() or (is_learned and ends.isinf().any())):
        raise PocketError(f"{name} holds NaN or infinite weights. Load sound ones.")


def trace(reference: Reference, dynamic_batch: bool) -> Trace:
    leading = [tensor.shape[:1] for tensor in reference.example]
    batched = [dynamic_batch and bool(size) and size == leading[0] for size in leading]
    program = _export(reference, batched)
    _refuse_state(program)

    stored = {**program.state_dict, **program.constants}
    targets = {entry.arg.name: entry for entry in program.graph_signature.input_specs}
    root, graph, names = nn.Module(), Graph(), []
    copies: dict[Node, Any] = {}
    *body, output = program.graph.nodes
    for node in sorted(body, key=lambda n: n.name not in program.graph_signature.user_inputs):
        entry = targets.get(node.name) if node.op == "placeholder" else None
        if entry and entry.kind != InputKind.USER_INPUT:
            if node.users:
                is_parameter = entry.kind == InputKind.PARAMETER
                require_sound(entry.target, stored[entry.target], is_parameter)
            root.register_buffer(node.name, stored[entry.target].detach())
            copies[node] = graph.get_attr(node.name)
            copies[node].meta = node.meta
        elif entry and not isinstance(node.meta["val"], Tensor):
            copies[node] = node.meta["val"]
        elif op_name(node) != "_assert_tensor_metadata":
            if node.op == "get_attr":
                setattr(root, node.target, getattr(program.graph_module, node.target))
            names += [node.name] if entry else []
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if node.target is aten.view.default:  # Any change to the graph can change strides.
                copies[node].target = aten.reshape.default
    kinds = [entry.kind for entry in program.graph_signature.output_specs]
    leaves = [
        o for o, kind in zip(output.args[0], kinds, strict=True) if kind == OutputKind.USER_OUTPUT
    ]
    graph.output(tuple(copies[leaf] for leaf in leaves if isinstance(leaf, Node)))
    module = GraphModule(root, graph)
    graph.eliminate_dead_code()
    if not graph.output_node().all_input_nodes:
        raise PocketError("The model returns no tensor, so there is nothing to export.")
    fixed = [None if isinstance(leaf, Node) else (leaf,) for leaf in leaves]
    stored_names = {name: entry.target for name, entry in targets.items()}
    return Trace(module, names, batched, fixed, program.call_spec.out_spec, stored_names)
