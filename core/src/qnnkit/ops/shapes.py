"""Ops that give elements another shape or order, and those that turn shapes into tensors and back."""

from typing import Any

from qnnkit import sizes
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import INTEGERS, DType
from qnnkit.ir.opdef import Input, OpDef, OptionalInput, op
from qnnkit.ir.params import Axis, NewAxis, Number, UInt, USize
from qnnkit.ir.program import Tensor
from qnnkit.ir.tensor_type import TensorType, format_shape
from qnnkit.ops import checks
from qnnkit.sizes import Size


class Movement(OpDef):
    """Selects or arranges the elements of one tensor, of any type."""

    moves_data = True
    x = Input()


class Reshaping(Movement):
    """Keeps the elements in their order."""

    def decompose(self, g: Builder) -> Any:
        return g.Reshape(self.x, shape=self.out.shape)


@op("Reshape")
class Reshape(Movement):
    """The same elements in `shape`, where one size may be -1. A constant second input may give it, 0 keeping a size."""

    new_shape = OptionalInput(INTEGERS, shape=("rank",))
    shape: tuple[Size, ...] | None = None

    def infer(self) -> TensorType:
        shape = given_shape(self, self.new_shape)
        if self.new_shape and self.new_shape.data is not None:
            self.require(0 not in shape[self.x.rank :], "a 0 in the new shape has no axis to copy.")
            shape = tuple(self.x.shape[axis] if size == 0 else size for axis, size in enumerate(shape))
        self.require(shape.count(-1) <= 1, "only one size may be -1.")
        known = [size for size in shape if size != -1]
        checks.not_negative(self, known, "shape")
        cause = f"{format_shape(self.x.shape)} cannot be reshaped to {format_shape(shape)}."
        if -1 in shape:
            self.require(0 not in known, cause)
            shape = checks.replaced(shape, shape.index(-1), self.x.size // sizes.product(known))
        self.require_equal(sizes.product(shape), self.x.size, cause)
        return self.x.type.with_shape(shape)


@op("Squeeze")
class Squeeze(Reshaping):
    """Drops axes of size 1: those in `axes`, those that `shape` lacks, or else all of them."""

    axes: tuple[Axis, ...] | None = None
    shape: tuple[USize, ...] | None = None

    def infer(self) -> TensorType:
        if self.axes is None:
            kept = tuple(size for size in self.x.shape if size != 1)
            if self.shape is not None:
                checks.same_shape(self, tuple(size for size in self.shape if size != 1), kept, "the sizes other than 1")
            return self.x.type.with_shape(kept if self.shape is None else self.shape)
        for axis in self.axes:
            self.require_equal(self.x.shape[axis], 1, f"axis {axis} has the size {self.x.shape[axis]}, not 1.")
        return self.x.type.with_shape(tuple(size for axis, size in enumerate(self.x.shape) if axis not in self.axes))


@op("ExpandDims")
class ExpandDims(Reshaping):
    """Inserts an axis of size 1 at `axis`, or one at each of the output's `axes`."""

    axis: NewAxis | None = None
    axes: tuple[UInt, ...] | None = None

    def infer(self) -> TensorType:
        axes = self.axes if self.axis is None or self.axes else (self.axis,)
        if axes is None:
            self.refuse("parameter 'axis' is missing.", "pass `axis=` or `axes=`.")
        checks.distinct(self, axes)
        shape = list(self.x.shape)
        for axis in sorted(axes):
            self.require(axis <= len(shape), f"the output has no axis {axis}.")
            shape.insert(axis, 1)
        return self.x.type.with_shape(tuple(shape))


@op("Transpose")
class Transpose(Movement):
    """Axis i of the output is axis perm[i] of x."""

    perm: tuple[Axis, ...]

    def infer(self) -> TensorType:
        checks.one_per_axis(self, "perm", self.x.rank)
        checks.distinct(self, self.perm)
        encoding = self.x.quantization
        encoding = encoding and encoding.transposed(self.perm)
        return TensorType(tuple(self.x.shape[axis] for axis in self.perm), self.x.dtype, encoding)


@op("Shape")
class Shape(OpDef):
    """The sizes of x's axes from `start` up to `end`."""

    reads_encodings = True
    x = Input()
    start: UInt = 0
    end: UInt | None = None
    dtype: DType = DType.INT32

    @property
    def selected(self) -> sizes.Shape:
        """The sizes that it gives."""
        return self.x.shape[self.start : self.end]

    def infer(self) -> TensorType:
        end = self.x.rank if self.end is None else self.end
        self.require(self.start <= end <= self.x.rank, f"'x' has no axes from {self.start} up to {end}.")
        largest = max((size for size in self.selected if isinstance(size, int)), default=0)
        return checks.indices(self, (len(self.selected),), self.dtype, largest + 1)


@op("ConstantOfShape")
class ConstantOfShape(OpDef):
    """A tensor filled with `value`. Its shape is `shape`, which may be dynamic, or a constant input."""

    new_shape = OptionalInput(INTEGERS, shape=("rank",))
    value: Number = 0
    shape: tuple[USize, ...] | None = None
    dtype: DType = DType.FLOAT32

    def infer(self) -> TensorType:
        shape = given_shape(self, self.new_shape)
        checks.not_negative(self, shape, "shape")
        checks.holds(self, self.dtype, "value")
        return TensorType(shape, self.dtype)


def given_shape(node: OpDef, tensor: Tensor | None) -> sizes.Shape:
    """The shape that an input holds, where that is known before the run; otherwise the parameter."""
    if tensor and tensor.data is not None:
        return tuple(tensor.data.tolist())
    if tensor and isinstance(tensor.producer, Shape):
        return tensor.producer.selected
    if (shape := node.params["shape"]) is None:
        node.refuse("its output's shape is not known.", "pass `shape=`.")
    return tuple(shape)
