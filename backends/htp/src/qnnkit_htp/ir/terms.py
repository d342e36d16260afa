"""Elementwise arithmetic, written with Python's operators. `primitives.elementwise` turns a term into a step.

A term is float32 (booleans are 0 and 1), or an integer that wraps like its type.
"""

import math
import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from qnnkit import DType, Size, Tensor
from qnnkit.extend import FLOAT16_MAX
from qnnkit.sizes import Expr, Shape
from qnnkit_htp.ir.strides import Access

REAL = DType.FLOAT32
POSITION = "POSITION"
"""In place of a tensor: each element's value is the offset that would have been read."""
RESULT = "RESULT"
"""In place of a tensor: what the primitive that this is the epilogue of has computed."""

Value: TypeAlias = "Term | Size | float"


class Read(NamedTuple):
    """A tensor, `POSITION` or `RESULT`, and which of its elements are read."""

    source: Tensor | str
    access: Access

    @property
    def tensor(self) -> Tensor:
        """The source, where that is known to be a tensor."""
        assert isinstance(self.source, Tensor)
        return self.source


@dataclass(eq=False, slots=True)
class Term:
    """One instruction of qnnkit_plan.h, applied to other terms."""

    op: str
    dtype: DType
    arguments: tuple["Term", ...] = ()
    immediate: Size = 0
    read: Read | None = None

    def apply(self, op: str, *others: Value) -> "Term":
        """A float32 instruction, such as `x.apply("EXP")`."""
        return Term(op, REAL, (self.to(REAL), *(_term(other, REAL).to(REAL) for other in others)))

    def to(self, dtype: DType) -> "Term":
        """As Cast gives it. Every float type is float32 here: see `rounded`."""
        if dtype is DType.BOOL:
            return 1 - self.equals(0)
        if dtype.is_float:
            if self.dtype is REAL:
                return self
            if self.read and self.read.source is not POSITION:
                return Term("LOAD", REAL, read=self.read)
            return self._saturated_in_floats() or Term("FROM_INT", REAL, (self,), self.dtype.value)
        dtype = stored_type(dtype)
        if dtype is self.dtype:
            return self
        return Term("INT_FROM_FLOAT" if self.dtype is REAL else "INT_WRAP", dtype, (self,), dtype.value)

    def rounded(self, dtype: DType) -> "Term":
        """The value that a tensor of this type would hold. This is the mark that fusion never drops."""
        if dtype is not DType.FLOAT16 or self._is_half:
            return self
        if self.op == "DIVIDE":
            dividend, divisor = self.arguments
            if dividend._is_half and divisor.op == "CONSTANT" and _has_exact_reciprocal(divisor._number):
                return (dividend * (1 / divisor._number)).apply("ROUND_TO_HALF")  # Several times as fast.
        return self.apply("ROUND_TO_HALF")

    def equals(self, other: Value) -> "Term":
        """1 where the two are equal."""
        return self._compare("EQUAL", "EQUAL_INTS", other)

    def __lt__(self, other: Value) -> "Term":
        return self._compare("LESS", "LESS_INTS", other)

    def __le__(self, other: Value) -> "Term":
        return self.apply("LESS_EQUAL", other) if self.dtype is REAL else ~(self > other)

    def __gt__(self, other: Value) -> "Term":
        return _term(other, self.dtype) < self

    def __ge__(self, other: Value) -> "Term":
        return _term(other, self.dtype) <= self

    def __add__(self, other: Value) -> "Term":
        return self._arithmetic("ADD", other)

    def __sub__(self, other: Value) -> "Term":
        return self._arithmetic("SUBTRACT", other)

    def __mul__(self, other: Value) -> "Term":
        return self._arithmetic("MULTIPLY", other)

    def __truediv__(self, other: Value) -> "Term":
        """For integers it truncates, and a zero divisor gives 0."""
        return self._arithmetic("DIVIDE", other)

    def __mod__(self, other: Value) -> "Term":
        """The remainder with this term's sign, as in C."""
        return self._arithmetic("FMOD" if self.dtype is REAL else "REMAINDER", other)

    def __pow__(self, other: Value) -> "Term":
        return self._arithmetic("POWER", other)

    __radd__ = __add__
    __rmul__ = __and__ = __mul__

    def __rsub__(self, other: Value) -> "Term":
        return _term(other, self.dtype) - self

    def __rtruediv__(self, other: Value) -> "Term":
        return _term(other, self.dtype) / self

    def __neg__(self) -> "Term":
        return self.apply("NEGATE") if self.dtype is REAL else 0 - self

    def __abs__(self) -> "Term":
        return self.apply("ABS") if self.dtype is REAL else select(self < 0, -self, self)

    def __invert__(self) -> "Term":
        return 1 - self

    def __or__(self, other: "Term") -> "Term":
        return maximum(self, other)

    def _saturated_in_floats(self) -> "Term | None":
        """A whole float that goes to a small integer and back, as from Quantize to Dequantize, is only clamped."""
        if self.op != "INT_FROM_FLOAT" or self.dtype.bits > 16 or not (real := self.arguments[0])._is_whole:
            return None
        return select(real.equals(real), clamp(real, *self.dtype.limits), 0)

    def _arithmetic(self, op: str, other: Value) -> "Term":
        second = _term(other, self.dtype)
        if REAL in (self.dtype, second.dtype):
            return self.apply(op, second)
        return Term(f"INT_{op}", self.dtype, (self, second), self.dtype.value)

    def _compare(self, real_op: str, integer_op: str, other: Value) -> "Term":
        second = _term(other, self.dtype)
        if REAL in (self.dtype, second.dtype):
            return self.apply(real_op, second)
        return Term(integer_op, REAL, (self, second), self.dtype.value)

    @property
    def _is_whole(self) -> bool:
        """Whether this never has a fraction."""
        if self.op == "CONSTANT":
            return self._number.is_integer()
        return self.op == "RINT" or (self.op == "SUBTRACT" and all(each._is_whole for each in self.arguments))

    @property
    def _number(self) -> float:
        return float(struct.unpack("=f", struct.pack("=I", self.immediate))[0])

    @property
    def _is_half(self) -> bool:
        """Whether float16 holds every value that this can have."""
        if self.op == "CONSTANT":
            value = self._number
            return math.isinf(value) or (abs(value) <= FLOAT16_MAX and float(np.float16(value)) == value)
        if self.op in ("MAX", "MIN", "ABS", "NEGATE"):
            return all(argument._is_half for argument in self.arguments)
        source = self.read and self.read.source
        return self.op == "ROUND_TO_HALF" or (isinstance(source, Tensor) and source.dtype is DType.FLOAT16)


@lru_cache
def _has_exact_reciprocal(divisor: float) -> bool:
    """Whether multiplying by it rounds every float16 to the same float16 that dividing does."""
    if not 2**-20 < abs(divisor) < 2**20:
        return False
    halves = np.arange(1 << 15, dtype=np.uint16).view(np.float16)
    x = halves[np.isfinite(halves)].astype(np.float32)
    with np.errstate(all="ignore"):
        return np.array_equal((x * np.float32(1 / divisor)).astype(np.float16), (x / divisor).astype(np.float16))


def stored_type(dtype: DType) -> DType:
    """The type in which the runtime sees a tensor: fixed-point numbers are their stored integers."""
    return DType.of(dtype.numpy) if dtype.is_quantized else dtype


def constant(value: Size | float, dtype: DType = REAL) -> Term:
    """A number, or a size that may be dynamic."""
    if isinstance(value, Expr):
        return Term("INT_CONSTANT", DType.INT64, immediate=value).to(dtype)
    if stored_type(dtype).is_integer:
        return Term("INT_CONSTANT", stored_type(dtype), immediate=(int(value) + (1 << 63)) % (1 << 64) - (1 << 63))
    with np.errstate(over="ignore"):
        (bits,) = struct.unpack("=I", np.float32(value).tobytes())
    return Term("CONSTANT", REAL, immediate=bits)


def load(read: Read) -> Term:
    """The elements that a read gives."""
    if isinstance(read.source, Tensor):
        dtype = stored_type(read.source.dtype)
    else:
        dtype = DType.INT64 if read.source is POSITION else REAL
    return Term("INT_LOAD", dtype, read=read) if dtype.is_integer else Term("LOAD", REAL, read=read)


def position(shape: Shape, axis: int) -> Term:
    """Each element's int64 index along an axis."""
    strides = tuple(int(other == axis % len(shape)) for other in range(len(shape)))
    return load(Read(POSITION, Access(tuple(shape), strides)))


def select(condition: Term, chosen: Value, otherwise: Value) -> Term:
    """`chosen` where the condition is not 0."""
    types = [value.dtype for value in (chosen, otherwise) if isinstance(value, Term)]
    if not types or REAL in types:
        return condition.apply("SELECT", chosen, otherwise)
    arguments = (condition.to(REAL), _term(chosen, types[0]), _term(otherwise, types[0]))
    return Term("INT_SELECT", types[0], arguments, types[0].value)


def maximum(a: Term, b: Value) -> Term:
    """The larger; NaN if either is."""
    return a.apply("MAX", b) if a.dtype is REAL else select(a < b, b, a)


def minimum(a: Term, b: Value) -> Term:
    """The smaller; NaN if either is."""
    return a.apply("MIN", b) if a.dtype is REAL else select(a > b, b, a)


def clamp(x: Term, lowest: Value, highest: Value) -> Term:
    """x within bounds; NaN stays NaN."""
    return minimum(maximum(x, lowest), highest)


def _term(value: Value, beside: DType) -> Term:
    """A number takes the type of the term beside it, unless it is a float."""
    return value if isinstance(value, Term) else constant(value, REAL if isinstance(value, float) else beside)
