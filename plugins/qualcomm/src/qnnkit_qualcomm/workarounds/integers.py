"""Workarounds for integer tensors. Between a graph's edges, the HTP computes only on int32."""

from typing import Any

import numpy as np

from qnnkit import Builder, DType, OpDef, Pass, Tensor, ops
from qnnkit.extend import STANDARD_PACKAGE
from qnnkit.passes import cast_back, results_of, retyped, rule_for
from qnnkit_qualcomm.ranges import may_be_negative
from qnnkit_qualcomm.workarounds.table import workaround

_NARROW = {DType.INT64: DType.INT32, DType.UINT64: DType.UINT32, DType.FLOAT64: DType.FLOAT32}
_SMALL = {DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.UINT16}


def _is_wide(node: OpDef) -> bool:
    dtypes = {tensor.dtype for tensor in (*node.operands, *node.outputs)}
    is_edge = isinstance(node, ops.Cast) and any(dtypes == set(pair) for pair in _NARROW.items())
    return node.package == STANDARD_PACKAGE and not is_edge and not dtypes.isdisjoint(_NARROW)


def _narrowed(g: Builder, tensor: Tensor) -> Any:
    if not (narrow := _NARROW.get(tensor.dtype)):
        return tensor
    if tensor.data is None:
        return g.Cast(tensor, dtype=narrow)
    # An integer out of range usually stands for "no limit", so it must not wrap around.
    data = tensor.data.clip(*narrow.limits) if narrow.is_integer else tensor.data
    with np.errstate(over="ignore"):
        return g.constant(np.asarray(data, narrow.numpy), name=tensor.name)


@workaround(OpDef, _is_wide, priority=Pass.GRAPH_CLEANUP)
def in_32_bits(g: Builder, node: OpDef) -> list[Tensor]:
    """64-bit tensors are taken only at a graph's edges.

    32 bits between them. Each run checks that the values fit.
    """
    changes = {"dtype": _NARROW[dtype]} if (dtype := node.params.get("dtype")) in _NARROW else {}
    return retyped(g, node, lambda x: _narrowed(g, x), **changes)


def _source(node: ops.Cast) -> Tensor:
    """Its input, or what that was widened from to 64 bits."""
    earlier = node.x.producer
    return earlier.x if isinstance(earlier, ops.Cast) and _NARROW.get(node.x.dtype) is earlier.x.dtype else node.x


@rule_for(ops.Cast, lambda node: node.out.type in (node.x.type, _source(node).type), Pass.GRAPH_CLEANUP + 1)
def without_needless_casts(g: Builder, node: ops.Cast) -> Tensor:
    """No workaround, but it tidies up after them: a Cast to 64 bits and back, or to the type that a tensor has."""
    return node.x if node.x.type == node.out.type else _source(node)


def _has_small_values(node: OpDef) -> bool:
    if not node.operands or isinstance(node, ops.Cast) or (dtype := _data(node).dtype) not in _SMALL:
        return False
    if isinstance(node, ops.Reshape):  # Widening this one would undo the merging of axes.
        return dtype not in (DType.BOOL, DType.UINT8)
    return dtype is not DType.BOOL or node.moves_data or isinstance(node, ops.Comparison | ops.Reduction)


def _data(node: OpDef) -> Tensor:
    return node.a if isinstance(node, ops.ElementWiseSelect) else node.operands[0]


@workaround(OpDef, _has_small_values, priority=Pass.GRAPH_CLEANUP + 2)
def small_values_in_32_bits(g: Builder, node: OpDef) -> Any:
    """Most ops refuse booleans, and integers of 8 or 16 bits.

    The op in int32, between Casts.
    """
    small, kept = _data(node).dtype, int(isinstance(node, ops.ElementWiseSelect))
    inputs = [g.Cast(x, dtype=DType.INT32) if x and x.dtype is small else x for x in node.inputs[kept:]]
    results = results_of(g.like(node, *node.inputs[:kept], *inputs))
    if small is DType.UINT8 and node.out.dtype is small and not node.moves_data:
        results[0] = g.ElementWiseMod(results[0], 256)
    return cast_back(g, results, node)


@workaround((ops.ElementWiseNeg, ops.ElementWiseSign, ops.Relu), lambda node: node.x.dtype is DType.INT32)
def integer_arithmetic(g: Builder, node: ops.Unary) -> Any:
    """Neg, Sign and Relu refuse integers.

    A Subtract, or a Maximum and a Minimum.
    """
    if isinstance(node, ops.ElementWiseNeg):
        return g.ElementWiseSubtract(0, node.x)
    if isinstance(node, ops.Relu):
        return g.ElementWiseMaximum(node.x, 0)
    return g.ElementWiseMinimum(g.ElementWiseMaximum(node.x, -1), 1)


@workaround((ops.ElementWiseFloorDiv, ops.ElementWiseFmod), lambda node: node.a.dtype is DType.INT32)
def from_integer_division(g: Builder, node: ops.Binary) -> Any:
    """FloorDiv and Fmod refuse integers, or round the wrong way.

    Divide, which truncates, and Mod, which has the divisor's sign.
    """
    a, b = node.a, node.b
    if isinstance(node, ops.ElementWiseFloorDiv):
        return g.ElementWiseDivide(g.ElementWiseSubtract(a, g.ElementWiseMod(a, b)), b)
    remainder = g.ElementWiseSubtract(a, g.ElementWiseMultiply(g.ElementWiseDivide(a, b), b))
    return g.ElementWiseSelect(g.ElementWiseEqual(b, 0), 0, remainder)


@workaround(
    ops.ElementWiseDivide,
    lambda node: node.a.dtype is DType.INT32 and node.b.data is not None and may_be_negative(node.a),
    once=True,
)
def magnitudes_divided(g: Builder, node: ops.Binary) -> Any:
    """An integer Divide by a constant power of two rounds down, where it should truncate.

    The magnitude is divided, and the sign put back.
    """
    quotient = g.like(node, g.ElementWiseAbs(node.a), node.b)
    return g.ElementWiseMultiply(quotient, g.ElementWiseSign(node.a))
