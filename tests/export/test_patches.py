"""Each change to a vendor's internals is still needed. When one of these fails, review the patch.

Those of coremltools are in test_coreml_programs.py.
"""

from importlib.util import find_spec
from pathlib import Path
from traceback import FrameSummary, StackSummary
from types import SimpleNamespace

import numpy as np
import pytest
import sympy
import torch
from torch.fx.proxy import TracerBase
from torch.utils._sympy.functions import Mod


def test_pytorchs_tracer_still_lacks_what_is_patched_in():
    batch = sympy.Symbol("batch", integer=True, positive=True)
    assert Mod.eval(36 * batch, 27 * batch) != 9 * batch
    stack = StackSummary.from_list([FrameSummary("net.py", 1, name) for name in ("forward", "f")])
    tracer = SimpleNamespace(_record_forward_stack_traces_only=True)
    assert len(TracerBase._filter_traceback_frames(tracer, stack)) == 1
    assert not hasattr(torch._export.utils._materialize_cpp_cia_ops, "cache_info")


SKIPPED_PASSES = [
    *("ConvertToUpsampleBilinear2d", "ConvertToSDPAPass", "FuseBatchNormPass", "PReLUReshapePass"),
    *("DecomposeBatchNorm", "DecomposeConcatenate", "InsertPadQDQPass", "Conv1dUnsqueezePass"),
]
RELIED_ON = {
    "executorch/backends/xnnpack/xnnpack_preprocess.py": [
        "serialize_xnnpack_binary(",
        "XNNPACKPassManager(",
    ],
    "executorch/backends/xnnpack/_passes/__init__.py": SKIPPED_PASSES,
    "executorch/exir/backend/canonical_partitioners/config_partitioner.py": [
        "self.get_matched_nodes_from_configs("
    ],
    "litert_torch/backend/export.py": ["debuginfo.build_mlir_debuginfo(node)"],
    "litert_torch/backend/lowerings/_jax_lowerings/lowerings.py": [
        "def lower_by_jax(",
        "jax.lax.top_k(",
    ],
    "litert_torch/backend/experimental/torch_tfl/_ops.py": ["tfl::topk_v2"],
}


@pytest.mark.parametrize("file", RELIED_ON)
def test_the_vendor_still_has_what_is_replaced(file):
    package, _, inside = file.partition("/")
    folder = find_spec(package).submodule_search_locations[0]
    source = Path(folder, inside).read_text(encoding="utf-8")
    assert [text for text in RELIED_ON[file] if text not in source] == []


def test_litert_still_fails_to_round_a_large_kernel():
    from ai_edge_quantizer import qtyping
    from ai_edge_quantizer.algorithms.uniform_quantize import uniform_quantize_tensor as module

    kernel, scale = (
        np.ones((1024, 3, 3, 1024), np.float32),
        np.full((1024, 1, 1, 1), 0.5, np.float32),
    )
    parameters = qtyping.UniformQuantParams(8, 0, scale, np.zeros(scale.shape, np.int8))
    with pytest.raises(ValueError):
        module.uniform_quantize(kernel, parameters)


def test_onnxscript_still_drops_an_epsilon():
    import onnx_ir as ir
    from onnxscript import optimizer, rewriter

    from pocketrank.backends.onnx.patches import FAULTY_RULES

    assert set(FAULTY_RULES) <= set(rewriter._DEFAULT_REWRITE_RULES)
    model = ir.from_onnx_text("""<ir_version: 8, opset_import: ["": 18]>
        f (float[2] x) => (float[2] y) <float tiny = {1e-8}> { t = Add(x, tiny) y = Log(t) }""")
    assert [node.op_type for node in optimizer.optimize(model).graph] == ["Log"]
