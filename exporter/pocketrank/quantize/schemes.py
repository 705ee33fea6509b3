"""The precisions that a file can have, and the ways in which a format gets there."""

from dataclasses import dataclass
from typing import Literal

from pocketrank.graph.ops import LOOKUPS, MATMULS
from pocketrank.quantize.recipe import Mode


@dataclass(frozen=True)
class Scheme:
    name: str
    weight_bits: int
    # The error that any part of an output may have.
    tolerance: float
    # Whether it is fitted to real samples, and judged on others.
    needs_samples: bool = False

    @property
    def is_exact(self) -> bool:
        return self.weight_bits == 32


Precision = Literal["fp32", "fp16", "int8"]
FP32, FP16 = Scheme("fp32", 32, 1e-4), Scheme("fp16", 16, 2e-2)
INT8 = Scheme("int8", 8, 0.05, needs_samples=True)
SCHEMES = {scheme.name: scheme for scheme in (FP32, FP16, INT8)}


@dataclass(frozen=True)
class Rounding:
    """How one format narrows weights and activations to a scheme."""

    scheme: Scheme
    mode: Mode | Literal["half"]
    # The file's first note.
    summary: str
    # Whether the values between stages are narrow too.
    has_regions: bool = False
    # The kinds of stage that scale their own input as they run, and whether they do so by row.
    scaling: frozenset[str] = frozenset()
    scales_rows: bool = True
    # The kinds of stage that the vendor leaves in float.
    untouched: frozenset[str] = frozenset()
    # The kinds that it narrows only in part, or not always. The notes count them as float.
    uncounted: frozenset[str] = frozenset()
    # Whether the converter merges a multiplication by a constant into the next weights.
    folds_scales: bool = False
    # Whether to ask for fp32 arithmetic from a converter that would use fp16.
    computes_in_fp32: bool = False


STATIC, DYNAMIC = (f"{mode} int8, with weights per channel." for mode in ("Static", "Dynamic"))
PRODUCTS, INDEXING = MATMULS | {"linear"}, LOOKUPS - {"embedding"}
HALF_WEIGHTS = Rounding(FP16, "half", "Weights are fp16, and the arithmetic is fp32.")
