"""Rules for the float functions that the HTP computes badly over some of their range."""

import functools
from typing import Any

import numpy as np

from qnnkit import Builder, OpDef, Tensor, ops
from qnnkit.extend import FLOAT16_MAX
from qnnkit.passes import rule_for
from qnnkit_qualcomm.legalization import is_float, origin

# Outside these limits the library's result is arbitrary. At them, float16 already holds the function's limit.
_SOUND_RANGES: dict[type[OpDef], tuple[float, float]] = {
    ops.ElementWiseExp: (-20, 12),
    ops.ElementWiseAtan: (-4096, 4096),
}

# The odd cubic whose tanh is nearest to erf(x / sqrt(2)), as Gelu weighs it. Gelu is then within 2.8e-4.
_GELU_LINEAR, _GELU_CUBIC = 0.80015708, 0.03470089

# The library divides by multiplying with a reciprocal, which must be a normal float16.
_SMALLEST_DIVISOR, _LARGEST_DIVISOR = 2.0**-14, 2.0**14

_LEGALIZED = {
    *("EXP", "ATAN", "SIGN", "GELU", "SOFTPLUS", "RECIPROCAL", "DIVIDE", "FLOOR_DIV", "POWER"),
    *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
}
_GUARDED = "/guarded"  # Ends the name of a node that a rule has made safe, so that the rule passes over it.


def _reads_floats(node: OpDef) -> bool:
    return node.operands[0].dtype.is_float and not node.out.quantization


@rule_for(
    (ops.ElementWiseUnary, ops.ElementWiseBinary, ops.ElementWiseNeuron),
    lambda node: _reads_floats(node) and node.operation.name in _LEGALIZED,
)
def under_its_own_name(g: Builder, node: OpDef) -> Any:
    return node.decompose(g)


def _may_leave_its_range(node: ops.Unary) -> bool:
    clamp = origin(node.x)
    return not (isinstance(clamp, ops.ReluMinMax) and (clamp.min_value, clamp.max_value) == _SOUND_RANGES[type(node)])


@rule_for(tuple(_SOUND_RANGES), lambda node: is_float(node) and _may_leave_its_range(node))
def within_its_range(g: Builder, node: ops.Unary) -> Any:
    low, high = _SOUND_RANGES[type(node)]
    return g.like(node, g.ReluMinMax(node.x, min_value=low, max_value=high))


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


@rule_for((ops.Comparison, ops.ElementWiseSign), lambda node: _reads_floats(node) and _compares_unsoundly(node))
def compared_within_float16(g: Builder, node: OpDef) -> Any:
    """The library's arithmetic takes a value beyond 65504 for a number, and its comparisons take it for NaN."""

    def clamped(x: Tensor) -> Any:
        if x.data is not None:
            return g.constant(np.asarray(x.data.clip(-FLOAT16_MAX, FLOAT16_MAX)), x.dtype)
        return g.ReluMinMax(x, min_value=-FLOAT16_MAX, max_value=FLOAT16_MAX) if _may_have_overflowed(x) else x

    return g.like(node, *map(clamped, node.operands))


@rule_for(ops.Gelu, is_float)
def gelu_through_tanh(g: Builder, node: ops.Gelu) -> Any:
    """The library's own errs by up to 1.5e-3 between -4 and -1, where most of a transformer's activations lie."""
    x = node.x
    slope = g.ElementWiseAdd(g.ElementWiseMultiply(g.ElementWiseMultiply(x, _GELU_CUBIC), x), _GELU_LINEAR)
    gate = g.ElementWiseAdd(g.Tanh(g.ElementWiseMultiply(x, slope)), 1.0)
    return g.ElementWiseMultiply(g.ElementWiseMultiply(x, 0.5), gate)


@rule_for(ops.ElementWiseSoftplus, is_float)
def softplus_by_its_formula(g: Builder, node: ops.ElementWiseSoftplus) -> Any:
    x = _times(g, node.x, node.beta)
    excess = g.ElementWiseLog(g.ElementWiseAdd(g.ElementWiseExp(g.ElementWiseNeg(g.ElementWiseAbs(x))), 1.0))
    y = g.ElementWiseAdd(g.Relu(node.x), _times(g, excess, 1 / node.beta))
    return y if node.threshold < 0 else g.ElementWiseSelect(g.ElementWiseGreater(x, node.threshold), node.x, y)


@rule_for(ops.LogSoftmax, is_float)
def log_softmax_by_its_formula(g: Builder, node: ops.LogSoftmax) -> Any:
    """The library's own is wrong where an input passes 88, and along an axis of one element."""
    along = {"axes": [node.axis], "keep_dims": True}
    x = _times(g, node.x, node.beta)
    x = g.ElementWiseSubtract(x, g.ReduceMax(x, **along))
    return g.ElementWiseSubtract(x, g.ElementWiseLog(g.ReduceSum(g.ElementWiseExp(x), **along)))


@rule_for(ops.ElementWiseFloorDiv, is_float)
def floor_of_a_quotient(g: Builder, node: ops.Binary) -> Any:
    return g.ElementWiseFloor(g.ElementWiseDivide(node.a, node.b))


def _divisor_may_be_extreme(node: ops.Binary) -> bool:
    if node.name.endswith(_GUARDED):
        return False
    known = node.b.data
    return known is None or bool(((np.abs(known) < _SMALLEST_DIVISOR) | (np.abs(known) > _LARGEST_DIVISOR)).any())


@rule_for(ops.ElementWiseDivide, lambda node: is_float(node) and _divisor_may_be_extreme(node))
def divisor_scaled_into_range(g: Builder, node: ops.Binary) -> Any:
    """Both sides are scaled by a power of two, which overflows or underflows only where the quotient does."""
    magnitude = g.ElementWiseAbs(node.b)
    up, one, down = (g.constant(np.array(factor), node.b.dtype) for factor in (1024, 1, 0.25))
    scale = g.ElementWiseSelect(g.ElementWiseLess(magnitude, _SMALLEST_DIVISOR), up, one)
    scale = g.ElementWiseSelect(g.ElementWiseGreater(magnitude, _LARGEST_DIVISOR), down, scale)
    return _guarded(g, node, g.ElementWiseMultiply(node.a, scale), g.ElementWiseMultiply(node.b, scale))


@rule_for(ops.ElementWisePower, lambda node: node.a.dtype.is_float and node.b.dtype.is_integer)
def float_exponent(g: Builder, node: ops.Binary) -> Any:
    return g.like(node, node.a, g.Cast(node.b, dtype=node.a.dtype))


@rule_for(
    ops.ElementWisePower, lambda node: is_float(node) and node.b.dtype.is_float and not node.name.endswith(_GUARDED)
)
def power_without_its_faults(g: Builder, node: ops.Binary) -> Any:
    """The library squares -0 to -4, and gives a huge number for a result below float32's range."""
    base, exponent = node.a, node.b
    if base.shape == node.out.shape:
        if exponent.scalar == 0.5:
            return g.ElementWiseSquareRoot(base)
        if exponent.scalar in (1, 2, 3, 4):
            return functools.reduce(g.ElementWiseMultiply, [base] * int(exponent.scalar))
    zero, one, largest = (g.constant(np.array(value), base.dtype) for value in (0, 1, FLOAT16_MAX))
    exponent = g.Cast(exponent, dtype=base.dtype)
    logarithm = g.ElementWiseMultiply(g.ElementWiseLog(g.ElementWiseAbs(base)), exponent)
    y = g.ElementWiseSelect(g.ElementWiseLess(logarithm, -20.0), zero, _guarded(g, node, base, exponent))
    of_zero = g.ElementWiseSelect(g.ElementWiseLess(exponent, 0.0), largest, one)
    of_zero = g.ElementWiseSelect(g.ElementWiseGreater(exponent, 0.0), zero, of_zero)
    return g.ElementWiseSelect(g.ElementWiseEqual(base, 0.0), of_zero, y)


def _guarded(g: Builder, node: OpDef, *inputs: Tensor) -> Any:
    return g.op(type(node), *inputs, name=g.program.unique_name(node.name) + _GUARDED)


def _times(g: Builder, x: Tensor, factor: float) -> Any:
    return x if factor == 1 else g.ElementWiseMultiply(x, factor)
