"""Ops that make a tensor from attributes or sizes."""

import math

import numpy as np

from qnnkit import DType, Tensor, sizes
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.base.limits import MAX_COUNTED
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.registry import converts
from qnnkit_onnx.reader.tensors import element_type


@converts("Constant")
def constant(
    g: Emitter,
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
) -> Tensor:
    given = [each for each in (value, sparse_value) if each]
    given += [g.constant(each, DType.FLOAT32) for each in (value_float, value_floats) if each is not None]
    given += [g.sizes(each) for each in (value_int, value_ints) if each is not None]
    require(len(given) == 1, "it must have exactly one value.")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(g: Emitter, shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return g.expand(g.reshape(value or g.constant(0.0), ()), tuple(g.integers(shape, "shape")))


@converts("Shape")
def shape_of(g: Emitter, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return g.sizes(x.shape[start:end])


@converts("Size")
def size_of(g: Emitter, x: Tensor) -> Tensor:
    return g.sizes(x.size)


@converts("Range")
def range_of(g: Emitter, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    if g.comes_from_data(limit):
        return _counted_range(g, start, limit, delta)
    if start.dtype.is_float:
        return _float_range(g, start, limit, delta)
    (begin,), (end,), (stride,) = (g.integers(each, "range") for each in (start, limit, delta))
    require(stride != 0, "its step is 0.")
    length = sizes.ceil_divide(end - begin, stride) if stride > 0 else sizes.ceil_divide(begin - end, -stride)
    if g.depends_on_data(length) or sizes.bounds(length)[1] <= 0:
        length = sizes.maximum(length, 0)
    steps = g.arange(length, start.dtype)
    steps = steps if stride == 1 else g.mul(steps, g.reshape(delta, (1,)))
    return steps if begin == 0 else g.add(steps, g.reshape(start, (1,)))


def _float_range(g: Emitter, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, step = (g.array(each, "range").item() for each in (start, delta))
    require(step, "its step is 0.")
    if (first, step) == (0, 1) and (size := g.uncast_size(limit)) is not None:  # A detector's grid, for one.
        return g.arange(size, start.dtype)
    span = float(start.dtype.numpy.type(g.array(limit, "range").item() - first))
    count = max(math.ceil(span / step), 0)  # Only the difference is rounded, as in ONNX Runtime.
    g.reserve(count * 8)
    return g.literal((first + np.arange(count) * step).astype(start.dtype.numpy), start.dtype)


def _counted_range(g: Emitter, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """A speech model's frames, for one. A size from the data needs a maximum, and a run fails if it goes past that."""
    (step,) = g.array(delta, "step").ravel().tolist()
    require(step, "its step is 0.")
    # The offsets past the end must neither wrap nor round, or they would be counted.
    wide = DType.INT64 if start.dtype.is_integer else DType.FLOAT64 if start.dtype.bits == 64 else DType.FLOAT32
    offsets = np.arange(MAX_COUNTED + 1, dtype=wide.numpy) * wide.numpy.type(step)
    is_exact = offsets.tolist() == [index * step for index in range(MAX_COUNTED + 1)]
    require(is_exact, f"its end comes from the data, and {wide} cannot hold the multiples of its step, {step}.")
    with g.full_precision():
        first, steps = g.cast(g.reshape(start, (1,)), wide), g.literal(offsets, wide)
        span = g.sub(g.cast(limit, wide), first)
        kept = g.places(g.elementwise("ElementWiseLess" if step > 0 else "ElementWiseGreater", steps, span))
        g.assume_at_most(kept.size, MAX_COUNTED, "the length of a range that comes from the data")
        return g.cast(g.add(g.take(steps, kept, 0), first), start.dtype)


@converts("EyeLike")
def eye_like(g: Emitter, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require(x.rank == 2, "its input must be a matrix.")
    return g.cast(_diagonals(g, x, "ElementWiseEqual", g.sizes(k)), element_type(dtype) if dtype else x.dtype)


@converts("Trilu")
def trilu(g: Emitter, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    kept = _diagonals(g, x, "ElementWiseGreaterEqual" if upper else "ElementWiseLessEqual", k or g.sizes(0))
    return g.where(kept, x, g.full((), 0, x.dtype))


def _diagonals(g: Emitter, x: Tensor, comparison: str, k: Tensor) -> Tensor:
    """Compare each element's diagonal, which is its column less its row, with k."""
    rows, columns = (g.arange(size, k.dtype) for size in x.shape[-2:])
    return g.elementwise(comparison, columns, g.along(g.add(rows, g.reshape(k, (1,))), 0, 2))
