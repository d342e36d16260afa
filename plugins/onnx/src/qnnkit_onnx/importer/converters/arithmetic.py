"""Elementwise arithmetic, comparisons, logic and casts."""

import math
from functools import partial, reduce
from typing import Literal

import numpy as np

from qnnkit import DType, Tensor
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.registry import converts
from qnnkit_onnx.reader.tensors import element_type

_SAME_IN_QNN = {
    **{name: f"ElementWise{name}" for name in ("Abs", "Atan", "Cos", "Exp", "Log", "Neg", "Sign", "Sin")},
    **{name: f"ElementWise{name}" for name in ("Add", "And", "Equal", "Greater", "Less", "Not", "Or")},
    "Div": "ElementWiseDivide",
    "GreaterOrEqual": "ElementWiseGreaterEqual",
    "LessOrEqual": "ElementWiseLessEqual",
    "Mul": "ElementWiseMultiply",
    "Sqrt": "ElementWiseSquareRoot",
    "Sub": "ElementWiseSubtract",
    "Xor": "ElementWiseXor",
}
_VARIADIC = {"Max": "ElementWiseMaximum", "Min": "ElementWiseMinimum", "Sum": "ElementWiseAdd"}


def _one_op(op_type: str, g: Emitter, *inputs: Tensor) -> Tensor:
    return g.elementwise(op_type, *inputs)


def _chain(op_type: str, g: Emitter, *inputs: Tensor) -> Tensor:
    return reduce(partial(g.elementwise, op_type), inputs)


def _rounding(op_type: str, g: Emitter, x: Tensor) -> Tensor:
    return x if x.dtype.is_integer else g.elementwise(op_type, x)


for _name, _op_type in _SAME_IN_QNN.items():
    converts(_name)(partial(_one_op, _op_type))
for _name, _op_type in _VARIADIC.items():
    converts(_name)(partial(_chain, _op_type))
for _name in ("Ceil", "Floor", "Round"):
    converts(_name)(partial(_rounding, f"ElementWise{_name}"))


@converts("Mean")
def mean(g: Emitter, *inputs: Tensor) -> Tensor:
    """Dividing first keeps the sum in range."""
    return reduce(g.add, (g.scale(each, 1 / len(inputs)) for each in inputs))


@converts("Reciprocal")
def reciprocal(g: Emitter, x: Tensor) -> Tensor:
    return g.div(1.0, x)


@converts("Pow")
def power(g: Emitter, x: Tensor, exponent: Tensor) -> Tensor:
    if x.dtype.is_integer and exponent.dtype.is_float:
        if exponent.data is None or np.any(exponent.data % 1):
            return g.cast(power(g, g.cast(x, DType.FLOAT32), exponent), x.dtype)
    elif exponent.scalar == 2 and exponent.rank <= x.rank:
        return g.mul(x, x)
    return g.elementwise("ElementWisePower", x, g.cast(exponent, x.dtype))


@converts("Mod")
def mod(g: Emitter, a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    if fmod or a.dtype.is_integer:
        return g.elementwise("ElementWiseFmod" if fmod else "ElementWiseMod", a, b)
    rest = g.elementwise("ElementWiseFmod", a, b)
    opposed = g.elementwise(
        "ElementWiseLess", g.mul(g.elementwise("ElementWiseSign", rest), g.elementwise("ElementWiseSign", b)), 0
    )
    return g.where(opposed, g.add(rest, b), rest)


@converts("Where")
def where(g: Emitter, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return g.where(condition, a, b)


@converts("IsNaN")
def is_nan(g: Emitter, x: Tensor) -> Tensor:
    return g.elementwise("IsNan", x)


@converts("IsInf")
def is_inf(g: Emitter, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return g.elementwise("IsInf", x, detect_negative=bool(detect_negative), detect_positive=bool(detect_positive))


@converts("Clip")
def clip(
    g: Emitter,
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Tensor:
    lowest, highest = low.scalar if low else min, high.scalar if high else max
    if x.dtype.is_float:  # A bound that is left out is the type's last finite number.
        largest = float(np.finfo(x.dtype.numpy).max)
        if not low and min == -math.inf:
            lowest = min = -largest
        if not high and max == math.inf:
            highest = max = largest
    # QNN's bounds are float32, which holds neither every integer nor every float64.
    if x.dtype in (DType.FLOAT16, DType.FLOAT32) and lowest is not None and highest is not None:
        if (lowest, highest) == (0, math.inf):
            return g.elementwise("Relu", x)
        if -math.inf < lowest <= highest < math.inf:
            return g.elementwise("ReluMinMax", x, min_value=lowest, max_value=highest)
    if lowest != -math.inf:
        x = g.elementwise("ElementWiseMaximum", x, g.reshape(low, ()) if low else min)
    return x if highest == math.inf else g.elementwise("ElementWiseMinimum", x, g.reshape(high, ()) if high else max)


@converts("BitwiseNot")
def bitwise_not(g: Emitter, x: Tensor) -> Tensor:
    return g.sub(sum(x.dtype.limits), x)


@converts("BitShift")
def bit_shift(g: Emitter, x: Tensor, amount: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    counts = g.array(amount, "shift")
    widest = x.dtype.limits[1].bit_length() - 1
    require(np.all((counts >= 0) & (counts <= widest)), f"only shifts of 0 to {widest} bits are supported.")
    factors = g.literal(np.asarray(np.left_shift(np.ones_like(counts), counts)), x.dtype)
    return g.mul(x, factors) if direction == "LEFT" else g.elementwise("ElementWiseFloorDiv", x, factors)


@converts("Cast")
def cast(g: Emitter, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only the 8-bit floats, which are refused."""
    dtype = element_type(to)
    require(dtype.bits != 4 or x.dtype is dtype, "only QuantizeLinear can make a 4-bit tensor.")
    return g.cast(x, dtype)


@converts("CastLike")
def cast_like(g: Emitter, x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    require(model.dtype.bits != 4 or x.dtype is model.dtype, "only QuantizeLinear can make a 4-bit tensor.")
    return g.cast(x, model.dtype)
