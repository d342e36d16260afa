"""Passes over a `Program`, for backends and importers, and the means to write more."""

from qnnkit.ir.simplify import Evaluate, clean_up, is_constant
from qnnkit.passes.decompose import (
    QuantizedInFloat32,
    decompose_unless,
    decomposition,
    decomposition_of,
    has_decomposition,
    in_float32,
    unsupported,
)
from qnnkit.passes.float16_constants import fit_constants_to_float16
from qnnkit.passes.qdq import QDQ_FUSIONS
from qnnkit.passes.quantized_regions import mark_quantized_regions
from qnnkit.passes.tracing import Offer, Recorder
from qnnkit.rewrite.engine import CompiledRule, replace_node, rewrite
from qnnkit.rewrite.patterns import Capture, OpPattern, Rest
from qnnkit.rewrite.rules import in_float16, reads_float32

__all__ = [
    "QDQ_FUSIONS",
    "Capture",
    "CompiledRule",
    "Evaluate",
    "Offer",
    "OpPattern",
    "QuantizedInFloat32",
    "Recorder",
    "Rest",
    "clean_up",
    "decompose_unless",
    "decomposition",
    "decomposition_of",
    "fit_constants_to_float16",
    "has_decomposition",
    "in_float16",
    "in_float32",
    "is_constant",
    "mark_quantized_regions",
    "reads_float32",
    "replace_node",
    "rewrite",
    "unsupported",
]
