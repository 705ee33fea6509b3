"""Changes to the internals of onnxscript, for as long as a conversion lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from onnxscript import rewriter
from onnxscript.rewriter.rules.common import _fuse_relus_clips, _min_max_to_clip, _no_op

# ONNX Runtime makes the same simplifications as it loads a file, and makes them rightly.
FAULTY_RULES = (
    # They take 1e-8 for 0 and 1.00001 for 1, and so drop the epsilon that guards a division.
    *(set(_no_op.rules) - {_no_op.dropout_zero_rule, _no_op.dropout_inference_rule}),
    # They name a new bound after the clamped value, so two clamps of one value collide.
    *_min_max_to_clip.rules,
    *_fuse_relus_clips.rules,
)


@contextmanager
def patched() -> Iterator[None]:
    sound = tuple(rule for rule in rewriter._DEFAULT_REWRITE_RULES if rule not in FAULTY_RULES)
    with patch.object(rewriter, "_DEFAULT_REWRITE_RULES", sound):
        yield
