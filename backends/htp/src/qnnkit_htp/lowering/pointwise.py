"""Elementwise ops: each is a term."""

from collections.abc import Callable
from typing import Any

from qnnkit import Builder, OpDef, Tensor, ops
from qnnkit_htp.ir.primitives import elementwise, value
from qnnkit_htp.ir.terms import REAL, Term, clamp, constant, maximum, minimum, select
from qnnkit_htp.lowering.declaration import lowers


def _asin(x: Term) -> Term:
    return (x / ((1 - x) * (1 + x)).apply("SQRT")).apply("ATAN")


def _elu(x: Term, *, alpha: float) -> Term:
    half = (x * 0.5).apply("TANH")  # exp(x) - 1 by way of tanh, which keeps its digits near 0.
    return select(x > 0, x, (2 * alpha) * half / (1 - half))


def _softplus(x: Term, *, beta: float, threshold: float) -> Term:
    scaled = x * beta
    small = (-abs(scaled)).apply("EXP")
    # log(1 + small), corrected for the rounding of the sum.
    logarithm = select((1 + small).equals(1), small, (1 + small).apply("LOG") * small / (1 + small - 1))
    smooth = (maximum(scaled, 0) + logarithm) / beta
    return select(scaled > threshold, x, smooth) if threshold >= 0 else smooth


def _hard_swish(x: Term) -> Term:
    """The runtime knows this form, and keeps it in registers."""
    return x * (clamp(x + 3, 0, 6) * (1 / 6))


def _sign(x: Term) -> Term:
    return select(x > 0, constant(1, x.dtype), select(x < 0, constant(-1, x.dtype), x))


def _rounds_up(remainder: Term, divisor: Term) -> Term:
    """Where a truncated quotient is one above the floor."""
    return ~remainder.equals(0) & ~(remainder < 0).equals(divisor < 0)


def _floor_divide(a: Term, b: Term) -> Term:
    return (a / b).apply("FLOOR") if a.dtype is REAL else select(_rounds_up(a % b, b), a / b - 1, a / b)


_TERMS: dict[type[OpDef], Callable[..., Term]] = {
    ops.ElementWiseAbs: abs,
    ops.ElementWiseAsin: _asin,
    ops.ElementWiseAtan: lambda x: x.apply("ATAN"),
    ops.ElementWiseCeil: lambda x: -(-x).apply("FLOOR"),
    ops.ElementWiseCos: lambda x: x.apply("COS"),
    ops.ElementWiseExp: lambda x: x.apply("EXP"),
    ops.ElementWiseFloor: lambda x: x.apply("FLOOR"),
    ops.ElementWiseLog: lambda x: x.apply("LOG"),
    ops.ElementWiseNeg: lambda x: -x,
    ops.ElementWiseNot: lambda x: ~x,
    ops.ElementWiseRound: lambda x: x.apply("RINT"),
    ops.ElementWiseRsqrt: lambda x: 1 / x.apply("SQRT"),
    ops.ElementWiseSign: _sign,
    ops.ElementWiseSin: lambda x: x.apply("SIN"),
    ops.ElementWiseSoftplus: _softplus,
    ops.ElementWiseSquareRoot: lambda x: x.apply("SQRT"),
    ops.Elu: _elu,
    ops.Gelu: lambda x: x.apply("GELU"),
    ops.HardSwish: _hard_swish,
    ops.Relu: lambda x: maximum(x, 0),
    ops.Sigmoid: lambda x: x.apply("SIGMOID"),
    ops.Tanh: lambda x: x.apply("TANH"),
    ops.ElementWiseAdd: lambda a, b: a + b,
    ops.ElementWiseSubtract: lambda a, b: a - b,
    ops.ElementWiseMultiply: lambda a, b: a * b,
    ops.ElementWiseDivide: lambda a, b: a / b,
    ops.ElementWiseFloorDiv: _floor_divide,
    ops.ElementWiseFmod: lambda a, b: a % b,
    ops.ElementWiseMod: lambda a, b: select(_rounds_up(a % b, b), a % b + b, a % b),
    ops.ElementWiseMaximum: maximum,
    ops.ElementWiseMinimum: minimum,
    ops.ElementWiseEqual: lambda a, b: a.equals(b),
    ops.ElementWiseNotEqual: lambda a, b: ~a.equals(b),
    ops.ElementWiseGreater: lambda a, b: a > b,
    ops.ElementWiseGreaterEqual: lambda a, b: a >= b,
    ops.ElementWiseLess: lambda a, b: a < b,
    ops.ElementWiseLessEqual: lambda a, b: a <= b,
    ops.ElementWiseAnd: lambda a, b: a & b,
    ops.ElementWiseOr: lambda a, b: a | b,
    ops.ElementWiseXor: lambda a, b: ~a.equals(b),
    ops.ElementWiseSelect: select,
}


@lowers(OpDef, accepts=lambda node: type(node) in _TERMS, widen=False)
def pointwise(g: Builder, node: OpDef) -> Tensor:
    return elementwise(g, _TERMS[type(node)](*map(value, node.operands), **node.params), node.out.type)


@lowers(ops.ReluMinMax, widen=False)
def clamped(g: Builder, node: ops.ReluMinMax) -> Tensor:
    return elementwise(g, clamp(value(node.x), *node.interval), node.out.type)


_CHEAP_POWERS: dict[Any, Callable[[Term], Term]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
    # Unlike a root, a power of -0 or of -infinity is positive.
    0.5: lambda x: select(x.equals(-float("inf")), abs(x), abs(x.apply("SQRT"))),
    -0.5: lambda x: select(x.equals(-float("inf")), 0.0, 1 / abs(x.apply("SQRT"))),
}


@lowers(ops.ElementWisePower, widen=False)
def power(g: Builder, node: ops.ElementWisePower) -> Tensor:
    base, exponent = value(node.a), value(node.b)
    cheap = _CHEAP_POWERS.get(node.b.scalar) if base.dtype is REAL else None
    return elementwise(g, cheap(base) if cheap else base**exponent, node.out.type)
