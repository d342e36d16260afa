"""Ops that read, write or find elements by index."""

from typing import Literal

import numpy as np

from qnnkit import DType, Size, Tensor, sizes
from qnnkit.sizes import Shape
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.emitter import Emitter, axis_of
from qnnkit_onnx.importer.folding import SizeTensor, is_known
from qnnkit_onnx.importer.registry import converts

Reduction = Literal["none", "add", "mul", "max", "min"]


def _from_the_front(g: Emitter, indices: Tensor, lengths: Shape) -> Tensor:
    """Constant indices, checked and with none negative. `lengths` broadcasts along their last axis."""
    if indices.data is None or not indices.dtype.is_integer:
        return indices
    if not all(isinstance(length, int) for length in lengths) and np.all(indices.data >= 0):
        return g.cast(indices, DType.INT32) if np.all(indices.data < 2**31) else indices
    limits = np.array([int(length) for length in lengths]).squeeze()
    require(
        np.all((-limits <= indices.data) & (indices.data < limits)), f"an index is outside the size {limits.tolist()}."
    )
    return g.literal(np.where(indices.data < 0, indices.data + limits, indices.data).astype(np.int32), DType.INT32)


@converts("Gather")
def gather(g: Emitter, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    if indices.size == 1 and is_known(indices):
        (index,) = g.integers(indices, "index")
        require(
            sizes.bounds(x.shape[axis] - sizes.maximum(index, -1 - index))[1] > 0, f"its index is outside {x.type}."
        )
        if isinstance(x, SizeTensor) and x.rank == 1 and isinstance(index, int):  # Exporters do this for each size.
            return g.sizes(x.values[[index]].reshape([1] * indices.rank), x.dtype)
        index += x.shape[axis] if sizes.bounds(index)[1] < 0 else 0
        return g.reshape(g.narrow(x, axis, index), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return g.take(x, _from_the_front(g, indices, (x.shape[axis],)), axis)


@converts("GatherElements")
def gather_elements(g: Emitter, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    return g.GatherElements(x, _from_the_front(g, indices, (x.shape[axis],)), axis=axis)  # type: ignore[no-any-return]


@converts("GatherND")
def gather_nd(g: Emitter, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    lengths = x.shape[batch_dims : batch_dims + int(indices.shape[-1])]
    return g.GatherNd(x, _from_the_front(g, indices, lengths), batch_dims=batch_dims)  # type: ignore[no-any-return]


@converts("ScatterElements", "Scatter")
def scatter_elements(
    g: Emitter, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    axis = axis_of(axis, x.rank)
    if reduction == "min":  # QNN has only MAX.
        flipped = scatter_elements(g, _flip(g, x), indices, _flip(g, updates), axis=axis, reduction="max")
        return _flip(g, flipped)
    indices = _from_the_front(g, indices, (x.shape[axis],))
    return g.ScatterElements(x, indices, updates, axis=axis, reduction=reduction.upper())  # type: ignore[no-any-return]


@converts("ScatterND")
def scatter_nd(g: Emitter, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    depth = int(indices.shape[-1])
    indices = _from_the_front(g, indices, x.shape[:depth])
    if reduction in ("none", "add", "mul"):
        return g.ScatterNd(x, indices, updates, reduction=reduction.upper())  # type: ignore[no-any-return]
    # QNN's ScatterNd has no MAX, so each slice becomes a row for ScatterElements.
    places, width = sizes.product(x.shape[:depth]), sizes.product(x.shape[depth:])
    rows = g.reshape(
        g.GatherNd(g.reshape(g.arange(places), x.shape[:depth]), indices), (sizes.product(indices.shape[:-1]), 1)
    )
    rows = g.tile(rows, (1, width))
    result = scatter_elements(
        g, g.reshape(x, (places, width)), rows, g.reshape(updates, rows.shape), reduction=reduction
    )
    return g.reshape(result, x.shape)


def _flip(g: Emitter, x: Tensor) -> Tensor:
    """Reverse the order of values, exactly."""
    return g.sub(sum(x.dtype.limits), x) if x.dtype.is_integer else g.elementwise("ElementWiseNeg", x)


@converts("OneHot")
def one_hot(g: Emitter, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    (count,) = g.integers(g.cast(depth, DType.INT64), "depth")
    axis = axis_of(axis, indices.rank + 1)
    indices = g.reshape(g.cast(indices, DType.INT64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    indices = g.where(g.elementwise("ElementWiseLess", indices, 0), g.add(indices, g.sizes(count)), indices)
    hot = g.elementwise("ElementWiseEqual", indices, g.along(g.arange(count, DType.INT64), axis, indices.rank))
    return g.where(hot, g.pick(values, 0, 1), g.pick(values, 0, 0))


@converts("NonZero")
def non_zero(g: Emitter, x: Tensor) -> Tensor:
    return g.cast(g.transpose(g.coordinates(g.reshape(x, x.shape or (1,))), (1, 0)), DType.INT64)


@converts("Compress")
def compress(g: Emitter, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = g.reshape(x, (x.size,)), 0
    axis = axis_of(axis, x.rank)
    return g.take(x, g.places(g.narrow(condition, 0, 0, sizes.minimum(condition.size, x.shape[axis]))), axis)


@converts("ReverseSequence")
def reverse_sequence(
    g: Emitter, x: Tensor, lengths: Tensor, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Tensor:
    steps = g.along(g.arange(x.shape[time_axis]), time_axis, x.rank)
    last = g.along(g.sub(g.cast(lengths, DType.INT32), 1), batch_axis, x.rank)
    sources = g.where(g.elementwise("ElementWiseLessEqual", steps, last), g.sub(last, steps), steps)
    return g.GatherElements(x, g.expand(sources, x.shape), axis=time_axis)  # type: ignore[no-any-return]


@converts("TensorScatter")
def tensor_scatter(
    g: Emitter,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = axis_of(axis, cache.rank)
    places = g.along(g.arange(update.shape[axis]), axis, cache.rank)
    if starts:
        places = g.add(places, g.along(g.cast(starts, DType.INT32), 0, cache.rank))
    if mode == "circular":
        length: Size = cache.shape[axis]
        places = g.elementwise("ElementWiseMod", places, g.sizes(length, DType.INT32))
    return scatter_elements(g, cache, g.expand(places, update.shape), update, axis=axis)
