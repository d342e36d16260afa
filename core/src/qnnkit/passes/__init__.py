"""Passes over a `Program`, for backends and importers, and the means to write more."""

from qnnkit.ir.builder import results_of
from qnnkit.ir.simplify import Evaluate, clean_up, is_constant
from qnnkit.ops.axes import along_last_axis, inverse, keeps_order, permuted, reshaped
from qnnkit.ops.recurrent import unroll
from qnnkit.ops.resampling import Resampler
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
from qnnkit.passes.qdq import clamp_bounds, may_stay_quantized, move_constant_before_dequantize, qdq_fusions
from qnnkit.passes.quantized_regions import mark_quantized_regions
from qnnkit.passes.ranks import (
    MOVEMENT_RULES,
    RANK_ALWAYS_TAKEN,
    RANK_RULES,
    can_merge_axes,
    merge_reshapes,
    with_merged_axes,
)
from qnnkit.passes.tracing import Offer, Recorder
from qnnkit.rewrite.engine import CompiledRule, replace_node, rewrite
from qnnkit.rewrite.patterns import Capture, OpPattern, Rest
from qnnkit.rewrite.rules import cancel_casts, cast_back, in_float16, reads_float32, retyped, rule_for

__all__ = [
    "MOVEMENT_RULES",
    "RANK_ALWAYS_TAKEN",
    "RANK_RULES",
    "Capture",
    "CompiledRule",
    "Evaluate",
    "Offer",
    "OpPattern",
    "QuantizedInFloat32",
    "Recorder",
    "Resampler",
    "Rest",
    "along_last_axis",
    "can_merge_axes",
    "cancel_casts",
    "cast_back",
    "clamp_bounds",
    "clean_up",
    "decompose_unless",
    "decomposition",
    "decomposition_of",
    "fit_constants_to_float16",
    "has_decomposition",
    "in_float16",
    "in_float32",
    "inverse",
    "is_constant",
    "keeps_order",
    "mark_quantized_regions",
    "may_stay_quantized",
    "merge_reshapes",
    "move_constant_before_dequantize",
    "permuted",
    "qdq_fusions",
    "reads_float32",
    "replace_node",
    "reshaped",
    "results_of",
    "retyped",
    "rewrite",
    "rule_for",
    "unroll",
    "unsupported",
    "with_merged_axes",
]
