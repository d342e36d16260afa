"""Strided reads: how transposes, slices and broadcasts are done without moving anything."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from qnnkit import Size, sizes
from qnnkit.sizes import Shape


class Access(NamedTuple):
    """Element `index` of `shape` lies at `offset + sum(index * strides)` in a dense tensor."""

    shape: Shape
    strides: Shape
    offset: Size = 0

    @classmethod
    def dense(cls, shape: Iterable[Size]) -> "Access":
        """Row-major order."""
        shape = tuple(shape)
        strides: list[Size] = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * shape[axis]
        return cls(shape, tuple(strides))

    @property
    def is_dense(self) -> bool:
        """Whether it reads elements 0, 1, 2... in order."""
        dense: Size = 1
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if stride != dense and size != 1:
                return False
            dense *= size
        return self.offset == 0

    @property
    def repeats(self) -> bool:
        """Whether it broadcasts."""
        return any(stride == 0 and size != 1 for size, stride in zip(self.shape, self.strides, strict=True))

    def permuted(self, order: Sequence[int]) -> "Access":
        """With its axes in another order."""
        return Access(tuple(self.shape[i] for i in order), tuple(self.strides[i] for i in order), self.offset)

    def sliced(self, spans: Iterable[tuple[Size, Size, int]]) -> "Access":
        """With a (begin, length, step) taken along each axis."""
        axes = list(zip(spans, self.strides, strict=True))
        offset = self.offset + sum(begin * stride for (begin, _, _), stride in axes)
        return Access(tuple(span[1] for span, _ in axes), tuple(span[2] * stride for span, stride in axes), offset)

    def broadcast_to(self, shape: Shape) -> "Access":
        """Stretched by numpy's rules."""
        if shape == self.shape:
            return self
        added = len(shape) - len(self.shape)
        axes = zip(self.shape, shape[added:], self.strides, strict=True)
        # A dynamic size other than the result's may turn out to be 1, and must then stand still.
        strides = (stride if own == wanted else stride * _above_one(own) for own, wanted, stride in axes)
        return Access(shape, (*[0] * added, *strides), self.offset)

    def reshaped(self, shape: Iterable[Size]) -> "Access | None":
        """The same elements in another shape, if strides can say that."""
        shape = tuple(shape)
        return self if shape == self.shape else self.through(Access.dense(shape))

    def through(self, outer: "Access") -> "Access | None":
        """What `outer` would read from a dense copy of these elements, read from the original; if strides can."""
        if self.is_dense:
            return outer
        (inner,) = coalesced([self])
        if not inner.shape:
            return Access(outer.shape, (0,) * len(outer.shape), inner.offset)
        units = Access.dense(inner.shape).strides
        ranges: list[list[Size]] = [[0, 0] for _ in units]  # The lowest and highest index along each axis.
        axis, start = _along_one_axis(outer.offset, units)
        ranges[axis] = [start, start]
        offset = inner.offset + start * inner.strides[axis]
        strides = []
        for size, stride in zip(outer.shape, outer.strides, strict=True):
            axis, step = _along_one_axis(0 if size == 1 else stride, units)
            ranges[axis][sizes.bounds(step)[0] >= 0] += (size - 1) * step
            strides.append(step * inner.strides[axis])
        # No index may carry into the axis before it.
        for (low, high), size in zip(ranges[1:], inner.shape[1:], strict=True):
            if sizes.bounds(low)[0] < 0 or sizes.bounds(size - 1 - high)[0] < 0:
                return None
        return Access(outer.shape, tuple(strides), offset)


def coalesced(accesses: Sequence[Access]) -> list[Access]:
    """Accesses of one shape, with as few axes as all of them allow."""
    axes: list[tuple[Size, tuple[Size, ...]]] = []
    for size, *strides in zip(accesses[0].shape, *(access.strides for access in accesses), strict=True):
        if size == 1:
            continue
        if axes and axes[-1][1] == tuple(stride * size for stride in strides):
            size *= axes.pop()[0]
        axes.append((size, tuple(strides)))
    shape = tuple(size for size, _ in axes)
    return [Access(shape, tuple(each[i] for _, each in axes), access.offset) for i, access in enumerate(accesses)]


def merged(shape: Shape, accesses: Sequence[Access]) -> tuple[Shape, list[Access]]:
    """A dense output's shape and the accesses over it, with as few axes as they allow, but at least two."""
    dense, *accesses = coalesced([Access.dense(shape), *accesses])
    shape = (*[1] * (2 - len(dense.shape)), *dense.shape)
    return shape, [access.broadcast_to(shape) for access in accesses]


def _along_one_axis(distance: Size, units: Shape) -> tuple[int, Size]:
    """A distance in a dense tensor as whole steps along the outermost axis that allows it."""
    for axis, unit in enumerate(units[:-1]):
        if (steps := sizes.exact_quotient(distance, unit)) is not None:
            return axis, steps
    return len(units) - 1, distance


def _above_one(size: Size) -> Size:
    return sizes.minimum(sizes.maximum(size - 1, 0), 1)
