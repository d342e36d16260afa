"""Ops that combine or order the elements along axes."""

from typing import Any

from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import NUMBERS, REALS, DType
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.params import Axis, SignedAxis, USize
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks
from qnnkit.sizes import Shape


class Reduction(OpDef):
    """Combines the elements along `axes`. Reducing every axis gives rank 0."""

    x = Input(NUMBERS)
    axes: tuple[Axis, ...]
    keep_dims: bool = False

    def infer(self) -> TensorType:
        return self.x.type.with_shape(_reduced(self, self.axes, self.keep_dims))


@op("ReduceSum")
class ReduceSum(Reduction):
    """The sum."""


@op("ReduceMean")
class ReduceMean(Reduction):
    """The mean. Integers truncate towards zero."""


@op("ReduceProd")
class ReduceProd(Reduction):
    """The product."""


@op("ReduceMax")
class ReduceMax(Reduction):
    """The largest element: NaN if any is, and the type's lowest value if there are none."""

    x = Input()


@op("ReduceMin")
class ReduceMin(Reduction):
    """The smallest element: NaN if any is, and the type's highest value if there are none."""

    x = Input()


@op("ReduceSumSquare")
class ReduceSumSquare(Reduction):
    """The sum of squares."""

    def decompose(self, g: Builder) -> Any:
        return g.ReduceSum(g.ElementWiseMultiply(self.x, self.x), **self.params)


@op("Moments")
class Moments(OpDef):
    """The mean and the variance."""

    x = Input(REALS)
    axes: tuple[SignedAxis, ...]
    keep_dims: bool = False

    def infer(self) -> list[TensorType]:
        return [self.x.type.with_shape(_reduced(self, self.axes, self.keep_dims))] * 2

    def decompose(self, g: Builder) -> Any:
        mean = g.ReduceMean(self.x, axes=self.axes, keep_dims=True)
        variance = g.ReduceMean(g.ElementWiseSquaredDifference(self.x, mean), **self.params)
        return g.Reshape(mean, shape=variance.shape), variance


class ArgReduction(OpDef):
    """Finds an extreme along `axis`: the first NaN if there is one, and the first of equals."""

    x = Input(NUMBERS)
    axis: Axis
    keep_dims: bool = False
    dtype: DType = DType.INT32

    def infer(self) -> TensorType:
        length = self.x.shape[self.axis]
        self.require_at_least(length, 1, f"axis {self.axis} is empty.")
        return checks.indices(self, _reduced(self, [self.axis], self.keep_dims), self.dtype, length)


@op("Argmax")
class Argmax(ArgReduction):
    """The index of the largest element."""


@op("Argmin")
class Argmin(ArgReduction):
    """The index of the smallest element."""


@op("TopK")
class TopK(OpDef):
    """The k largest or smallest elements along the last axis, in order, and their indices. NaN counts as largest."""

    x = Input(NUMBERS, min_rank=1)
    k: USize
    largest: bool = True
    dtype: DType = DType.INT32

    def infer(self) -> list[TensorType]:
        *outer, length = self.x.shape
        checks.not_negative(self, [self.k], "k")
        self.require_at_least(length, self.k, f"k is {self.k}, and the last axis has only {length} elements.")
        shape = (*outer, self.k)
        return [self.x.type.with_shape(shape), checks.indices(self, shape, self.dtype, length)]


@op("CumulativeSum")
class CumulativeSum(OpDef):
    """Running sums along an axis; `exclusive` leaves each element out of its own."""

    x = Input(NUMBERS)
    axis: Axis
    exclusive: bool = False
    reverse: bool = False


def _reduced(node: OpDef, axes: Any, keep_dims: bool) -> Shape:
    checks.distinct(node, axes)
    shape = enumerate(node.operands[0].shape)
    return tuple(1 if axis in axes else size for axis, size in shape if keep_dims or axis not in axes)
