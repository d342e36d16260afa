"""Workarounds for the float functions that the HTP computes badly over some of their range."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qnnkit import Builder, OpDef, Tensor, ops
from qnnkit.extend import FLOAT16_MAX
from qnnkit_qualcomm.workarounds.helpers import is_float, reads_floats
from qnnkit_qualcomm.workarounds.special_values import logarithm_of_zero
from qnnkit_qualcomm.workarounds.table import workaround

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
    *(
        "EXP",
        "ATAN",
        "SIN",
        "COS",
        "SIGN",
        "GELU",
        "SIGMOID",
        "LOG",
        "SOFTPLUS",
        "RECIPROCAL",
        "DIVIDE",
        "FLOOR_DIV",
        "POWER",
    ),
    *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
}


@workaround(
    (ops.ElementWiseUnary, ops.ElementWiseBinary, ops.ElementWiseNeuron),
    lambda node: reads_floats(node) and node.operation.name in _LEGALIZED,
)
def under_its_own_name(g: Builder, node: OpDef) -> Any:
    """ElementWiseUnary, Binary and Neuron share the faults of the ops that they name.

    That op, and then its workaround.
    """
    return node.decompose(g)


@workaround(tuple(_SOUND_RANGES), is_float, once=True)
def within_its_range(g: Builder, node: ops.Unary) -> Any:
    """Exp and Atan give arbitrary results for large inputs.

    A clamped input.
    """
    low, high = _SOUND_RANGES[type(node)]
    return g.like(node, g.ReluMinMax(node.x, min_value=low, max_value=high))


@workaround(ops.Gelu, is_float)
def gelu_through_tanh(g: Builder, node: ops.Gelu) -> Any:
    """Gelu errs by 1.5e-3 between -4 and -1, which alone brings MiniLM down to 39.7 dB.

    A form with Tanh, in eight nodes.
    """
    x = node.x
    slope = g.ElementWiseAdd(g.ElementWiseMultiply(g.ElementWiseMultiply(x, _GELU_CUBIC), x), _GELU_LINEAR)
    gate = g.ElementWiseAdd(g.Tanh(g.ElementWiseMultiply(x, slope)), 1.0)
    return g.ElementWiseMultiply(g.ElementWiseMultiply(x, 0.5), gate)


@workaround((ops.ElementWiseSin, ops.ElementWiseCos), is_float, once=True)
def angle_reduced(g: Builder, node: ops.Unary) -> Any:
    """Sin and Cos err by a thousandth of the angle.

    Whole turns are taken off first, in three parts whose products float16 holds.
    """
    turns, angle = g.ElementWiseRound(g.ElementWiseMultiply(node.x, 1 / math.tau)), node.x
    for part in (6.0, 0.28125, math.tau - 6.28125):
        angle = g.ElementWiseSubtract(angle, g.ElementWiseMultiply(turns, part))
    return g.like(node, angle)


def _is_a_gate(node: ops.Unary) -> bool:
    """Whether a result only multiplies others, as in SiLU or an LSTM, where an absolute error does no harm."""
    return not node.out.output_names and all(
        isinstance(reader, ops.ElementWiseMultiply) and all(x.data is None for x in reader.operands)
        for reader in node.out.consumers
    )


@workaround(ops.Sigmoid, lambda node: is_float(node) and not _is_a_gate(node))
def sigmoid_by_its_formula(g: Builder, node: ops.Unary) -> Any:
    """Sigmoid resolves only 1/2048, so that small probabilities are lost.

    exp(x) / (1 + exp(x)), unless it is only a gate.
    """
    odds = g.ElementWiseExp(g.ReluMinMax(node.x, min_value=-20, max_value=9))
    return _exempt(
        g.ElementWiseDivide(_exempt(odds, within_its_range), g.ElementWiseAdd(odds, 1.0)), divisor_scaled_into_range
    )


@workaround(ops.ElementWiseSoftplus, is_float)
def softplus_by_its_formula(g: Builder, node: ops.ElementWiseSoftplus) -> Any:
    """Softplus gives arbitrary results for large inputs.

    Relu(x) + log(1 + exp(-abs(x))), with a series where the exponential is small.
    """
    x = _times(g, node.x, node.beta)
    small = g.ElementWiseExp(g.ElementWiseNeg(g.ElementWiseAbs(x)))
    series = g.ElementWiseMultiply(small, g.ElementWiseSubtract(1.0, g.ElementWiseMultiply(small, 0.5)))
    excess = g.ElementWiseSelect(g.ElementWiseLess(small, 0.1), series, g.ElementWiseLog(g.ElementWiseAdd(small, 1.0)))
    y = g.ElementWiseAdd(g.Relu(node.x), _times(g, excess, 1 / node.beta))
    return y if node.threshold < 0 else g.ElementWiseSelect(g.ElementWiseGreater(x, node.threshold), node.x, y)


@workaround(ops.LogSoftmax, is_float)
def log_softmax_by_its_formula(g: Builder, node: ops.LogSoftmax) -> Any:
    """LogSoftmax is wrong where an input passes 88, and along an axis of one element.

    Its formula.
    """
    along = {"axes": [node.axis], "keep_dims": True}
    x = _times(g, node.x, node.beta)
    x = g.ElementWiseSubtract(x, g.ReduceMax(x, **along))
    room = math.log(max(int(x.shape[node.axis]) / 2**15, 1))  # Keeps the sum of a long row within float16.
    x = g.ElementWiseSubtract(x, room) if room else x
    total = g.ReduceSum(g.ElementWiseExp(x), **along)
    return g.ElementWiseSubtract(x, _exempt(g.ElementWiseLog(total), logarithm_of_zero))


@workaround(ops.ElementWiseFloorDiv, is_float)
def floor_of_a_quotient(g: Builder, node: ops.Binary) -> Any:
    """A float FloorDiv has the faults of Divide.

    A Divide and a Floor.
    """
    return g.ElementWiseFloor(g.ElementWiseDivide(node.a, node.b))


def _divisor_may_be_extreme(node: ops.Binary) -> bool:
    known = node.b.data
    return known is None or bool(((np.abs(known) < _SMALLEST_DIVISOR) | (np.abs(known) > _LARGEST_DIVISOR)).any())


@workaround(ops.ElementWiseDivide, lambda node: is_float(node) and _divisor_may_be_extreme(node), once=True)
def divisor_scaled_into_range(g: Builder, node: ops.Binary) -> Any:
    """Divide is wrong for a divisor above 2¹⁴ or below 2⁻¹⁶.

    Both sides times a power of two, unless the divisor is a constant in range.
    """
    magnitude = g.ElementWiseAbs(node.b)
    up, one, down = (g.constant(np.array(factor), node.b.dtype) for factor in (1024, 1, 0.25))
    scale = g.ElementWiseSelect(g.ElementWiseLess(magnitude, _SMALLEST_DIVISOR), up, one)
    scale = g.ElementWiseSelect(g.ElementWiseGreater(magnitude, _LARGEST_DIVISOR), down, scale)
    return g.like(node, g.ElementWiseMultiply(node.a, scale), g.ElementWiseMultiply(node.b, scale))


@workaround(ops.ElementWisePower, lambda node: node.a.dtype.is_float and node.b.dtype.is_integer)
def float_exponent(g: Builder, node: ops.Binary) -> Any:
    """Power refuses a float base with an integer exponent.

    A Cast of the exponent.
    """
    return g.like(node, node.a, g.Cast(node.b, dtype=node.a.dtype))


@workaround(ops.ElementWisePower, lambda node: is_float(node) and node.b.dtype.is_float, once=True)
def power_without_its_faults(g: Builder, node: ops.Binary) -> Any:
    """Power is wrong for a base of zero, and for tiny results.

    Products, a square root, or those cases selected apart.
    """
    base, exponent = node.a, node.b
    if base.shape == node.out.shape:
        if exponent.scalar == 0.5:
            return g.ElementWiseSquareRoot(base)
        if exponent.scalar in (1, 2, 3, 4):
            return functools.reduce(g.ElementWiseMultiply, [base] * int(exponent.scalar))
    zero, one, largest = (g.constant(np.array(value), base.dtype) for value in (0, 1, FLOAT16_MAX))
    exponent = g.Cast(exponent, dtype=base.dtype)
    logarithm = g.ElementWiseMultiply(g.ElementWiseLog(g.ElementWiseAbs(base)), exponent)
    y = g.ElementWiseSelect(g.ElementWiseLess(logarithm, -20.0), zero, g.like(node, base, exponent))
    of_zero = g.ElementWiseSelect(g.ElementWiseLess(exponent, 0.0), largest, one)
    of_zero = g.ElementWiseSelect(g.ElementWiseGreater(exponent, 0.0), zero, of_zero)
    return g.ElementWiseSelect(g.ElementWiseEqual(base, 0.0), of_zero, y)


def _exempt(x: Tensor, needless: Callable[..., Any]) -> Tensor:
    """Keep a workaround off the node that computes x, whose operands are known to be safe."""
    assert x.producer
    x.producer.built_by |= {needless.__name__}
    return x


def _times(g: Builder, x: Tensor, factor: float) -> Any:
    return x if factor == 1 else g.ElementWiseMultiply(x, factor)


@workaround(ops.Prelu, lambda node: is_float(node) and node.x.rank != 4)
def prelu_by_selecting(g: Builder, node: ops.Prelu) -> Any:
    """Below rank 4, a Prelu is fused into a product with its slopes along the wrong axis.

    A Multiply and a Select.
    """
    return node.decompose(g)
