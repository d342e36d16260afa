"""Ops that compute each element from the elements at the same place, with numpy's broadcasting."""

from typing import Any

from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import BOOLEANS, INTEGERS, NUMBERS, REALS, DType
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.tensor_type import Sparsity, TensorType
from qnnkit.ir.tiling import Tiling
from qnnkit.ops import checks


class Unary(OpDef):
    """A function of one element."""

    x = Input(REALS)
    tiling = Tiling("x")


class Binary(OpDef):
    """A function of two elements."""

    a = Input(NUMBERS)
    b = Input(NUMBERS, like="a")

    def infer(self) -> TensorType:
        return self.a.type.with_shape(self.broadcast(self.a.shape, self.b.shape))


class Comparison(Binary):
    """A test of two elements. Only "not equal" holds for NaN."""

    a = Input()
    b = Input(like="a")

    def infer(self) -> TensorType:
        return super().infer().with_dtype(DType.BOOL)


class Logical(Binary):
    """A function of two booleans."""

    commutative = True
    a = Input(BOOLEANS)
    b = Input(BOOLEANS)


@op("ElementWiseAbs")
class ElementWiseAbs(Unary):
    """|x|."""

    x = Input(NUMBERS)


@op("ElementWiseAsin")
class ElementWiseAsin(Unary):
    """The inverse sine."""


@op("ElementWiseAtan")
class ElementWiseAtan(Unary):
    """The inverse tangent."""


@op("ElementWiseCeil")
class ElementWiseCeil(Unary):
    """x rounded up."""


@op("ElementWiseCos")
class ElementWiseCos(Unary):
    """The cosine."""


@op("ElementWiseExp")
class ElementWiseExp(Unary):
    """e to the power x."""


@op("ElementWiseFloor")
class ElementWiseFloor(Unary):
    """x rounded down."""


@op("ElementWiseLog")
class ElementWiseLog(Unary):
    """The natural logarithm."""


@op("ElementWiseNeg")
class ElementWiseNeg(Unary):
    """-x."""

    x = Input(NUMBERS)


@op("ElementWiseNot")
class ElementWiseNot(Unary):
    """not x."""

    x = Input(BOOLEANS)


@op("ElementWiseRound")
class ElementWiseRound(Unary):
    """The nearest whole number, with ties to even."""


@op("ElementWiseRsqrt")
class ElementWiseRsqrt(Unary):
    """1 / sqrt(x)."""


@op("ElementWiseSign")
class ElementWiseSign(Unary):
    """-1, 0 or 1; NaN stays NaN."""

    x = Input(NUMBERS)


@op("ElementWiseSin")
class ElementWiseSin(Unary):
    """The sine."""


@op("ElementWiseSquareRoot")
class ElementWiseSquareRoot(Unary):
    """sqrt(x)."""


@op("IsNan")
class IsNan(Unary):
    """Whether x is NaN."""

    def infer(self) -> TensorType:
        return self.x.type.with_dtype(DType.BOOL)

    def decompose(self, g: Builder) -> Any:
        return g.ElementWiseNotEqual(self.x, self.x)


@op("IsInf")
class IsInf(Unary):
    """Whether x is an infinity of a sign that is asked for."""

    detect_negative: bool = True
    detect_positive: bool = True

    def infer(self) -> TensorType:
        return self.x.type.with_dtype(DType.BOOL)

    def decompose(self, g: Builder) -> Any:
        if self.detect_negative and self.detect_positive:
            return g.ElementWiseEqual(g.ElementWiseAbs(self.x), float("inf"))
        sought = "-inf" if self.detect_negative else "inf" if self.detect_positive else "nan"
        return g.ElementWiseEqual(self.x, float(sought))


@op("Logit")
class Logit(Unary):
    """log(x / (1 - x))."""

    def decompose(self, g: Builder) -> Any:
        return g.ElementWiseLog(g.ElementWiseDivide(self.x, g.ElementWiseSubtract(1.0, self.x)))


@op("ElementWiseAdd")
class ElementWiseAdd(Binary):
    """a + b. Two sparse tensors give a sparse one with the entries of both."""

    commutative = True
    a = Input(NUMBERS, sparse=True)
    b = Input(NUMBERS, like="a", sparse=True)

    def infer(self) -> TensorType:
        a, b = self.a.type.sparsity, self.b.type.sparsity
        if not a and not b:
            return super().infer()
        if not a or not b or a.dimensions != b.dimensions:
            self.refuse("its inputs must be both dense, or sparse along the same axes.", "insert a SparseToDense.")
        shape = checks.same_shape(self, self.a.shape, self.b.shape, "the shapes of sparse inputs")
        return TensorType(shape, self.a.dtype, self.a.quantization, Sparsity(a.count + b.count, a.dimensions))


@op("ElementWiseSubtract")
class ElementWiseSubtract(Binary):
    """a - b."""


@op("ElementWiseMultiply")
class ElementWiseMultiply(Binary):
    """a * b."""

    commutative = True


@op("ElementWiseDivide")
class ElementWiseDivide(Binary):
    """a / b. Integers truncate towards zero, and give 0 where b is 0."""


@op("ElementWiseFloorDiv")
class ElementWiseFloorDiv(Binary):
    """a / b, rounded down. Integers give 0 where b is 0."""


@op("ElementWiseFmod")
class ElementWiseFmod(Binary):
    """The remainder with a's sign. Integers give 0 where b is 0."""


@op("ElementWiseMod")
class ElementWiseMod(Binary):
    """The remainder of integers with b's sign; 0 where b is 0."""

    a = Input(INTEGERS)
    b = Input(INTEGERS, like="a")


@op("ElementWiseMaximum")
class ElementWiseMaximum(Binary):
    """The larger element; NaN if either is."""

    commutative = True
    a = Input()
    b = Input(like="a")


@op("ElementWiseMinimum")
class ElementWiseMinimum(Binary):
    """The smaller element; NaN if either is."""

    commutative = True
    a = Input()
    b = Input(like="a")


@op("ElementWisePower")
class ElementWisePower(Binary):
    """a to the power b, in a's type. For integers, a fractional result truncates towards zero."""

    b = Input(NUMBERS)


@op("ElementWiseSquaredDifference")
class ElementWiseSquaredDifference(Binary):
    """(a - b) squared."""

    commutative = True

    def decompose(self, g: Builder) -> Any:
        difference = g.ElementWiseSubtract(self.a, self.b)
        return g.ElementWiseMultiply(difference, difference)


@op("ElementWiseEqual")
class ElementWiseEqual(Comparison):
    """a == b."""

    commutative = True


@op("ElementWiseNotEqual")
class ElementWiseNotEqual(Comparison):
    """a != b."""

    commutative = True


@op("ElementWiseGreater")
class ElementWiseGreater(Comparison):
    """a > b."""


@op("ElementWiseGreaterEqual")
class ElementWiseGreaterEqual(Comparison):
    """a >= b."""


@op("ElementWiseLess")
class ElementWiseLess(Comparison):
    """a < b."""


@op("ElementWiseLessEqual")
class ElementWiseLessEqual(Comparison):
    """a <= b."""


@op("ElementWiseAnd")
class ElementWiseAnd(Logical):
    """a and b."""


@op("ElementWiseOr")
class ElementWiseOr(Logical):
    """a or b."""


@op("ElementWiseXor")
class ElementWiseXor(Logical):
    """a or b, but not both."""


@op("ElementWiseSelect")
class ElementWiseSelect(OpDef):
    """a where the condition holds, otherwise b."""

    moves_data = True
    condition = Input(BOOLEANS)
    a = Input()
    b = Input(like="a")

    def infer(self) -> TensorType:
        return self.a.type.with_shape(self.broadcast(self.condition.shape, self.a.shape, self.b.shape))
