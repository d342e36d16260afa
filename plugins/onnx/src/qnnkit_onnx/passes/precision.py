"""Marks the nodes that relaxed precision must leave in float32."""

import numpy as np

from qnnkit import DType, ErrorCode, Node, Tensor, ops
from qnnkit.extend import FLOAT16_MAX, Program
from qnnkit.sizes import UnknownSizeError

_RESCALING = (
    ops.Cast,
    ops.ElementWiseMultiply,
    ops.ElementWiseDivide,
    ops.ElementWiseFloor,
    ops.Reshape,
    ops.Transpose,
)


def mark_precision(program: Program) -> None:
    """Set `keeps_precision` beyond the nodes that converters have set it on."""
    _mark_rescaling(program)
    _mark_functions_of_sizes(program)


def _mark_rescaling(program: Program) -> None:
    """What turns integer sums and their scales back into real numbers: float16 holds neither."""
    for node in program:
        if isinstance(node, _RESCALING) or (isinstance(node, ops.ElementWiseAdd) and node.out.dtype.is_integer):
            node.keeps_precision |= any(each.producer and each.producer.keeps_precision for each in node.operands)


def _mark_functions_of_sizes(program: Program) -> None:
    """What would be folded in float32 if the sizes were fixed, such as rotary angles and position buckets."""
    free_of_data: set[Tensor] = set()
    for node in program:
        if all(each.data is not None or each in free_of_data for each in node.operands) and _needs_no_clamp(node):
            if any(each.dtype is DType.FLOAT64 for each in node.outputs):  # No HTP has it, so it has to be folded.
                summary = f"{node} computes with sizes in float64."
                raise UnknownSizeError(ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE, summary, remedy="fix the sizes.")
            node.keeps_precision = True
            free_of_data.update(node.outputs)


def _needs_no_clamp(node: Node) -> bool:
    """A mask's huge constant is clamped only on its way into a float16 node. Quantized weights have their own rules."""
    constants = [each.data for each in node.operands if each.data is not None and each.dtype.is_float]
    in_range = all(np.abs(each).max(initial=0) <= FLOAT16_MAX for each in constants)
    return in_range and not isinstance(node, ops.Dequantize)
