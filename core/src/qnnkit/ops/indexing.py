"""Ops that read or write at indices held in a tensor.

A negative index counts from the end of its axis. One that is out of range fails the run.
"""

from enum import IntEnum
from typing import Any

from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import INTEGERS, DType
from qnnkit.ir.opdef import Input, OpDef, op
from qnnkit.ir.params import Axis, NewAxis, Number, SignedAxis, UInt, USize
from qnnkit.ir.tensor_type import Quantization, TensorType
from qnnkit.ops import checks


class Gathering(OpDef):
    """Reads x at indices."""

    moves_data = True
    x = Input(min_rank=1)
    indices = Input(INTEGERS)


@op("Gather")
class Gather(Gathering):
    """The slices of x at `indices` along an axis, which the indices' own axes replace."""

    axis: SignedAxis = 0

    def infer(self) -> TensorType:
        return self.x.type.with_shape(checks.replaced(self.x.shape, self.axis, *self.indices.shape))


@op("BatchPermutation")
class BatchPermutation(Gathering):
    """The batch entries at those `indices` that are from 0 to the last, followed by zeros."""

    indices = Input(INTEGERS, shape=("count",))

    def infer(self) -> TensorType:
        return self.x.type.with_shape(checks.replaced(self.x.shape, 0, *self.indices.shape))

    def decompose(self, g: Builder) -> Any:
        wanted, beyond = g.Cast(self.indices, dtype=DType.INT64), g.Shape(self.x, end=1, dtype=DType.INT64)
        valid = g.ElementWiseAnd(g.ElementWiseGreaterEqual(wanted, 0), g.ElementWiseLess(wanted, beyond))
        _, valid_first = g.TopK(g.Cast(valid, dtype=DType.INT32), k=wanted.size)
        padded = g.Pad(self.x, pad_amount=[(0, 1), *[(0, 0)] * (self.x.rank - 1)])
        return g.Gather(padded, g.Gather(g.ElementWiseSelect(valid, wanted, beyond), valid_first))


@op("GatherElements")
class GatherElements(Gathering):
    """For each index, the element of x at its own place, but with that index along `axis`."""

    axis: Axis = 0

    def infer(self) -> TensorType:
        _check_elements(self)
        return self.x.type.with_shape(self.indices.shape)


@op("GatherNd")
class GatherNd(Gathering):
    """The slices of x at the coordinates along the indices' last axis. Both share their first `batch_dims` axes."""

    indices = Input(INTEGERS, min_rank=1)
    batch_dims: UInt = 0

    def infer(self) -> TensorType:
        shared = self.batch_dims
        self.require(shared < min(self.x.rank, self.indices.rank), "batch_dims must be less than both inputs' ranks.")
        checks.same_shape(self, self.x.shape[:shared], self.indices.shape[:shared], "the batch axes")
        length = _coordinate_length(self, self.x.rank - shared)
        return self.x.type.with_shape((*self.indices.shape[:-1], *self.x.shape[shared + length :]))


class ScatterReduction(IntEnum):
    """How an update meets the element that is there. With NONE, the last update to an element wins."""

    NONE = 0
    ADD = 1
    MUL = 2
    MAX = 3


class Scattering(OpDef):
    """A copy of x with updates written at indices."""

    x = Input(min_rank=1)
    indices = Input(INTEGERS)
    updates = Input(like="x")
    reduction: ScatterReduction = ScatterReduction.NONE

    def infer(self) -> TensorType:
        self.require(not (self.reduction and self.x.dtype is DType.BOOL), "booleans take no reduction.")
        return self.x.type


@op("ScatterElements")
class ScatterElements(Scattering):
    """Writes each update at its own place, but with its index along `axis`."""

    axis: Axis = 0

    def infer(self) -> TensorType:
        _check_elements(self)
        checks.same_shape(self, self.indices.shape, self.updates.shape, "the shapes of the indices and the updates")
        return super().infer()


@op("ScatterNd")
class ScatterNd(Scattering):
    """Writes slices of updates at the coordinates along the indices' last axis."""

    indices = Input(INTEGERS, min_rank=1)

    def infer(self) -> TensorType:
        wanted = (*self.indices.shape[:-1], *self.x.shape[_coordinate_length(self, self.x.rank) :])
        checks.same_shape(self, self.updates.shape, wanted, "the shapes of the updates and of the indexed slices")
        return super().infer()


@op("OneHot")
class OneHot(OpDef):
    """Inserts an axis of size `depth` that is `on_value` at each index. An index outside it sets nothing."""

    reads_encodings = True
    indices = Input(INTEGERS)
    depth: USize
    axis: NewAxis = -1
    on_value: Number = 1
    off_value: Number = 0
    dtype: DType = DType.FLOAT32
    quantization: Quantization | None = None

    @property
    def stored_values(self) -> tuple[Number, ...]:
        """The on and off values as the output holds them."""
        values = self.on_value, self.off_value
        if not (encoding := self.quantization):
            return values
        lowest, highest = self.dtype.limits
        return tuple(round(min(max(each / encoding.scale[0] - encoding.offset[0], lowest), highest)) for each in values)

    def infer(self) -> TensorType:
        checks.one_scale(self, self.quantization)
        checks.not_negative(self, [self.depth], "depth")
        checks.holds(self, self.dtype, "on_value")
        checks.holds(self, self.dtype, "off_value")
        shape = self.indices.shape
        return TensorType((*shape[: self.axis], self.depth, *shape[self.axis :]), self.dtype, self.quantization)


@op("NonZero")
class NonZero(OpDef):
    """The coordinates of the elements that are not zero, a row for each. `shape` may limit the number of rows."""

    x = Input(min_rank=1)
    shape: tuple[USize, USize] | None = None
    dtype: DType = DType.INT32

    def infer(self) -> TensorType:
        count = self.extent(self.x.size)
        if self.shape:
            self.require_equal(self.shape[1], self.x.rank, f"each row of its output has {self.x.rank} coordinates.")
            self.require_at_least(self.shape[0], count, f"it found more than its maximum of {self.shape[0]} elements.")
        longest = max((size for size in self.x.shape if isinstance(size, int)), default=0)
        return checks.indices(self, (count, self.x.rank), self.dtype, longest)


def _check_elements(node: GatherElements | ScatterElements) -> None:
    node.require(node.indices.rank == node.x.rank, "'x' and 'indices' must have the same rank.")
    for axis, (size, reach) in enumerate(zip(node.x.shape, node.indices.shape, strict=True)):
        if axis != node.axis:
            node.require_at_least(size, reach, f"'indices' is longer than 'x' along axis {axis}.")


def _coordinate_length(node: GatherNd | ScatterNd, rank: int) -> int:
    length = node.indices.shape[-1]
    if not isinstance(length, int) or length > rank:
        node.refuse(f"the last axis of 'indices' must have a fixed size of {rank} at most, and has {length}.")
    return length
