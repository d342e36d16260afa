"""Workarounds for infinity and NaN, both of which the HTP holds as 131008."""

from typing import Any

import numpy as np

from qnnkit import Builder, OpDef, Tensor, ops
from qnnkit.extend import FLOAT16_MAX
from qnnkit_qualcomm.workarounds.helpers import is_float, origin, reads_floats
from qnnkit_qualcomm.workarounds.table import Stage, workaround


def _may_have_overflowed(x: Tensor) -> bool:
    if x.data is not None:
        return bool((np.abs(x.data) > FLOAT16_MAX).any())
    clamp = origin(x)
    return not (isinstance(clamp, ops.ReluMinMax) and max(-clamp.min_value, clamp.max_value) <= FLOAT16_MAX)


def _compares_unsoundly(node: OpDef) -> bool:
    doubtful = list(filter(_may_have_overflowed, node.operands))
    if isinstance(node, ops.ElementWiseEqual | ops.ElementWiseNotEqual):  # Wrong only if both sides are beyond it.
        return any(x.data is not None for x in doubtful)
    return bool(doubtful)


@workaround((ops.Comparison, ops.ElementWiseSign), lambda node: reads_floats(node) and _compares_unsoundly(node))
def compared_within_float16(g: Builder, node: OpDef) -> Any:
    """Comparisons and Sign take any value beyond ±65504 for NaN.

    Clamped operands.
    """

    def clamped(x: Tensor) -> Any:
        if x.data is not None:
            return g.constant(np.asarray(x.data.clip(-FLOAT16_MAX, FLOAT16_MAX)), x.dtype)
        return g.ReluMinMax(x, min_value=-FLOAT16_MAX, max_value=FLOAT16_MAX) if _may_have_overflowed(x) else x

    return g.like(node, *map(clamped, node.operands))


def _may_hold_minus_infinity(x: Tensor, depth: int = 8) -> bool:
    if x.data is not None:
        return x.dtype.is_float and bool(np.isneginf(x.data).any())
    node = x.producer
    passes_it_on = node is not None and depth and (node.moves_data or isinstance(node, ops.ElementWiseAdd))
    return bool(node and passes_it_on and any(_may_hold_minus_infinity(given, depth - 1) for given in node.operands))


def _has_known_cause(node: ops.IsNan) -> bool:
    source = node.x.producer
    if isinstance(source, ops.Softmax):
        return _may_hold_minus_infinity(source.x)
    return isinstance(
        source, ops.ElementWiseLog | ops.ElementWiseSquareRoot | ops.ElementWiseRsqrt | ops.ElementWiseDivide
    )


@workaround(ops.IsNan, _has_known_cause, stage=Stage.SOURCE)
def nan_by_its_cause(g: Builder, node: ops.IsNan) -> Any:
    """Softmax of a fully masked row, 0 / 0, and Log or a root of a negative number give no NaN for IsNan to find.

    A test of those ops' inputs.
    """
    source: Any = node.x.producer
    if isinstance(source, ops.ElementWiseDivide):
        return g.ElementWiseAnd(g.ElementWiseEqual(source.a, 0.0), g.ElementWiseEqual(source.b, 0.0))
    if not isinstance(source, ops.Softmax):
        return g.ElementWiseLess(source.x, 0.0)
    largest = g.ReduceMax(source.x, axes=[source.axis], keep_dims=True)
    multiples = [size if axis == source.axis else 1 for axis, size in enumerate(node.x.shape)]
    return g.ElementWiseLess(g.Tile(largest, multiples=multiples), -FLOAT16_MAX / 2)


@workaround(ops.IsInf, lambda node: node.x.dtype.is_float)
def infinity_by_comparing(g: Builder, node: ops.IsInf) -> Any:
    """IsInf cannot be finalized.

    A comparison with 65504.
    """
    if node.detect_negative == node.detect_positive:
        magnitude = g.ElementWiseAbs(node.x)
        return (
            g.ElementWiseGreaterEqual(magnitude, FLOAT16_MAX)
            if node.detect_positive
            else g.ElementWiseLess(magnitude, 0.0)
        )
    return g.ElementWiseGreaterEqual(node.x if node.detect_positive else g.ElementWiseNeg(node.x), FLOAT16_MAX)


def _may_be_zero(x: Tensor) -> bool:
    node = origin(x)
    is_shifted = isinstance(node, ops.ElementWiseAdd) and any((term.scalar or 0) >= 2.0**-14 for term in node.operands)
    return not is_shifted


@workaround(ops.ElementWiseLog, lambda node: is_float(node) and _may_be_zero(node.x), once=True)
def logarithm_of_zero(g: Builder, node: ops.Unary) -> Any:
    """The Log of zero is -7.6.

    -65504 is selected there.
    """
    return g.ElementWiseSelect(g.ElementWiseEqual(node.x, 0.0), -FLOAT16_MAX, g.like(node, node.x))
