"""Ops that cut tensors apart, join them and extend them."""

from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

from qnnkit import sizes
from qnnkit.base.limits import MAX_NODE_OUTPUTS
from qnnkit.ir.builder import Builder
from qnnkit.ir.opdef import Inputs, OpDef, op
from qnnkit.ir.params import Axis, NewAxis, Number, UInt, USize
from qnnkit.ir.program import Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.ops import checks
from qnnkit.ops.shapes import Movement
from qnnkit.ops.windows import Padding
from qnnkit.sizes import Size


class Span(NamedTuple):
    """The elements that a slice takes along one axis."""

    begin: Size
    length: Size
    stride: int


@op("StridedSlice")
class StridedSlice(Movement):
    """Takes (begin, end, stride) along each axis. An end of -1 lies before the first element, not at the last.

    Bit i of a mask applies to row i of `ranges`: it widens the begin or the end, keeps only the element at the
    begin and drops the axis, or inserts a new axis in place of reading one.
    """

    ranges: tuple[tuple[Size, Size, int], ...]
    begin_mask: UInt = 0
    end_mask: UInt = 0
    shrink_axes: UInt = 0
    new_axes_mask: UInt = 0

    @property
    def spans(self) -> list[Span]:
        """What it takes along each axis of x, with the masks applied."""
        spans = []
        for row, size in zip(self._rows, self.x.shape, strict=True):
            begin, end, stride = self.ranges[row]
            if self.shrink_axes >> row & 1:
                end, stride = begin + 1, 1
            else:
                begin = (0 if stride > 0 else size - 1) if self.begin_mask >> row & 1 else begin
                end = (size if stride > 0 else -1) if self.end_mask >> row & 1 else end
            distance = end - begin if stride > 0 else begin - end
            spans.append(Span(begin, sizes.maximum(sizes.ceil_divide(distance, abs(stride)), 0), stride))
        return spans

    @property
    def _rows(self) -> list[int]:
        return [row for row in range(len(self.ranges)) if not self.new_axes_mask >> row & 1]

    def infer(self) -> TensorType:
        self.require(len(self._rows) == self.x.rank, "parameter 'ranges' needs a row for each axis, old or new.")
        for row, size in zip(self._rows, self.x.shape, strict=True):
            begin, end, stride = self.ranges[row]
            shrunk = self.shrink_axes >> row & 1
            self.require(stride or shrunk, "a stride cannot be 0.")
            cause = f"the range {list(self.ranges[row])} does not lie within an axis of size {size}."
            if shrunk or (stride > 0 and not self.begin_mask >> row & 1):
                self.require_at_least(begin, 0, cause)
            if shrunk or (stride < 0 and not self.begin_mask >> row & 1):
                self.require_at_least(size - 1, begin, cause)
            if not shrunk and not self.end_mask >> row & 1:
                self.require_at_least(size - end if stride > 0 else end + 1, 0, cause)
        lengths = {row: span.length for row, span in zip(self._rows, self.spans, strict=True)}
        dropped = self.shrink_axes & ~self.new_axes_mask
        kept = [row for row in range(len(self.ranges)) if not dropped >> row & 1]
        return self.x.type.with_shape(tuple(lengths.get(row, 1) for row in kept))


def slice_along(g: Builder, x: Tensor, axis: int, begin: Size, end: Size, stride: int = 1) -> Any:
    """A StridedSlice of one axis."""
    ranges = [(0, size, 1) for size in x.shape]
    return g.StridedSlice(x, ranges=[*ranges[:axis], (begin, end, stride), *ranges[axis:][1:]])


@op("Split")
class Split(Movement):
    """Cuts x along an axis, before each of `split_index`."""

    axis: Axis = 0
    split_index: tuple[USize, ...]

    @property
    def pieces(self) -> list[tuple[Size, Size]]:
        """Where each output begins and ends."""
        return list(pairwise((0, *self.split_index, self.x.shape[self.axis])))

    def infer(self) -> list[TensorType]:
        for begin, end in self.pieces:
            self.require_at_least(end, begin, f"split_index must rise from 0 to {self.x.shape[self.axis]} at most.")
        return [self.x.type.with_shape(checks.replaced(self.x.shape, self.axis, b - a)) for a, b in self.pieces]

    def decompose(self, g: Builder) -> Any:
        return [slice_along(g, self.x, self.axis, *piece) for piece in self.pieces]


@op("UnPack")
class UnPack(Movement):
    """One output for each index along an axis, without that axis."""

    axis: Axis = 0

    def infer(self) -> list[TensorType]:
        count = self.x.shape[self.axis]
        self.require(isinstance(count, int) and count > 0, f"axis {self.axis} must have a fixed size of 1 or more.")
        self.require(count <= MAX_NODE_OUTPUTS, f"it would have {count} outputs, and the limit is {MAX_NODE_OUTPUTS}.")
        return [self.x.type.with_shape(checks.replaced(self.x.shape, self.axis))] * int(count)

    def decompose(self, g: Builder) -> Any:
        pieces = (slice_along(g, self.x, self.axis, i, i + 1) for i in range(len(self.outputs)))
        return [g.Reshape(piece, shape=self.out.shape) for piece in pieces]


@op("Concat")
class Concat(OpDef):
    """Joins tensors along an axis."""

    moves_data = True
    xs = Inputs()
    axis: Axis = -1

    def infer(self) -> TensorType:
        checks.same_dtype(self, self.xs)
        shape = checks.replaced(self.xs[0].shape, self.axis)
        for x in self.xs:
            self.require(x.rank == self.xs[0].rank, "its inputs have different ranks.")
            shape = checks.same_shape(self, shape, checks.replaced(x.shape, self.axis), "the other axes' sizes")
        length = sum(x.shape[self.axis] for x in self.xs)
        return self.xs[0].type.with_shape((*shape[: self.axis], length, *shape[self.axis :]))


@op("Pack")
class Pack(OpDef):
    """Stacks tensors of one shape along a new axis."""

    moves_data = True
    xs = Inputs()
    axis: NewAxis = 0

    def infer(self) -> TensorType:
        checks.same_dtype(self, self.xs)
        shape = self.xs[0].shape
        for x in self.xs:
            shape = checks.same_shape(self, shape, x.shape, "the inputs' shapes")
        return self.xs[0].type.with_shape((*shape[: self.axis], len(self.xs), *shape[self.axis :]))

    def decompose(self, g: Builder) -> Any:
        return g.Concat(*(g.ExpandDims(x, axis=self.axis) for x in self.xs), axis=self.axis)


@op("Tile")
class Tile(Movement):
    """Repeats x along each axis."""

    multiples: tuple[USize, ...]

    def infer(self) -> TensorType:
        checks.one_per_axis(self, "multiples", self.x.rank)
        checks.not_negative(self, self.multiples, "multiples")
        return self.x.type.with_shape(tuple(a * b for a, b in zip(self.x.shape, self.multiples, strict=True)))


class PadScheme(IntEnum):
    """What lies beyond an edge: a value, a mirror image with or without the edge itself, or the edge repeated."""

    CONSTANT = 0
    MIRROR_SYMMETRIC = 1
    MIRROR_REFLECT = 2
    EDGE = 3


@op("Pad")
class Pad(Movement):
    """Extends each axis by (before, after) elements. `pad_constant_value` is a real number, even if x is quantized."""

    scheme: PadScheme = PadScheme.CONSTANT
    pad_amount: tuple[Padding, ...]
    pad_constant_value: Number = 0

    def infer(self) -> TensorType:
        checks.one_per_axis(self, "pad_amount", self.x.rank)
        checks.holds(self, self.x.dtype, "pad_constant_value")
        for size, pads in zip(self.x.shape, self.pad_amount, strict=True):
            checks.not_negative(self, pads, "pad_amount")
            if self.scheme is not PadScheme.CONSTANT and (widest := sizes.maximum(*pads)) != 0:
                needed = {PadScheme.EDGE: 1, PadScheme.MIRROR_REFLECT: widest + 1}.get(self.scheme, widest)
                self.require_at_least(size, needed, f"{self.scheme.name} cannot add {widest} to an axis of {size}.")
        return self.x.type.with_shape(tuple(n + a + b for n, (a, b) in zip(self.x.shape, self.pad_amount, strict=True)))
