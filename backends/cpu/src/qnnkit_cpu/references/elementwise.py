"""Ops that compute each element on its own."""

from collections.abc import Callable

import numpy as np

from qnnkit import Array, OpDef, TensorType, ops, reference
from qnnkit.extend import Entries, Reference
from qnnkit_cpu.references.casts import saturated
from qnnkit_cpu.references.sparse import coalesced

_UNARY: dict[type[OpDef], Callable[[Array], Array]] = {
    ops.ElementWiseAbs: np.abs,
    ops.ElementWiseAsin: np.arcsin,
    ops.ElementWiseAtan: np.arctan,
    ops.ElementWiseCeil: np.ceil,
    ops.ElementWiseCos: np.cos,
    ops.ElementWiseExp: np.exp,
    ops.ElementWiseFloor: np.floor,
    ops.ElementWiseLog: np.log,
    ops.ElementWiseNeg: np.negative,
    ops.ElementWiseNot: np.logical_not,
    ops.ElementWiseRound: np.rint,
    ops.ElementWiseRsqrt: lambda x: 1 / np.sqrt(x),
    ops.ElementWiseSign: np.sign,
    ops.ElementWiseSin: np.sin,
    ops.ElementWiseSquareRoot: np.sqrt,
    ops.IsNan: np.isnan,
    ops.Logit: lambda x: np.log(x / (1 - x)),
}
# numpy's integer divisions and remainders give 0 where the divisor is 0.
_BINARY: dict[type[OpDef], Callable[[Array, Array], Array]] = {
    ops.ElementWiseSubtract: np.subtract,
    ops.ElementWiseMultiply: np.multiply,
    ops.ElementWiseFmod: np.fmod,
    ops.ElementWiseMod: np.mod,
    ops.ElementWiseMaximum: np.maximum,
    ops.ElementWiseMinimum: np.minimum,
    ops.ElementWiseSquaredDifference: lambda a, b: np.square(a - b),
    ops.ElementWiseEqual: np.equal,
    ops.ElementWiseNotEqual: np.not_equal,
    ops.ElementWiseGreater: np.greater,
    ops.ElementWiseGreaterEqual: np.greater_equal,
    ops.ElementWiseLess: np.less,
    ops.ElementWiseLessEqual: np.less_equal,
    ops.ElementWiseAnd: np.logical_and,
    ops.ElementWiseOr: np.logical_or,
    ops.ElementWiseXor: np.logical_xor,
}


def _unary(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(x)  # Hides a ufunc's own keywords, such as `out`.


def _binary(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda a, b: function(a, b)


TABLE = [
    *(Reference(definition, _unary(function)) for definition, function in _UNARY.items()),
    *(Reference(definition, _binary(function)) for definition, function in _BINARY.items()),
]


@reference(ops.IsInf)
def is_inf(x: Array, detect_negative: bool, detect_positive: bool) -> Array:
    return np.isneginf(x) & detect_negative | np.isposinf(x) & detect_positive


@reference(ops.ElementWiseAdd)
def add(a: Array | Entries, b: Array | Entries) -> Array | Entries:
    if isinstance(a, Entries) or isinstance(b, Entries):
        assert isinstance(a, Entries) and isinstance(b, Entries)
        return coalesced(np.concatenate([a.indices, b.indices]), np.concatenate([a.values, b.values]))
    return a + b


@reference(ops.ElementWiseDivide)
def divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


@reference(ops.ElementWiseFloorDiv)
def floor_divide(a: Array, b: Array) -> Array:
    return np.floor(a / b) if a.dtype.kind == "f" else a // b


@reference(ops.ElementWisePower)
def power(a: Array, b: Array, *, out: TensorType) -> Array:
    if out.dtype.is_float:
        return np.power(a, b.astype(np.float64))
    if b.dtype.kind == "f":
        return saturated(np.power(a.astype(np.float64), b), out.dtype)
    wrapped = np.power(a.astype(np.uint64), np.where(b < 0, b % 2, b).astype(np.uint64))
    return np.where((b < 0) & (np.abs(a) != 1), np.uint64(0), wrapped)


@reference(ops.ElementWiseSelect)
def select(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)
