"""Ops that combine or order the elements along axes."""

import math
from typing import Any

import numpy as np

from qnnkit import Array, TensorType, ops, reference
from qnnkit_cpu.references.elementwise import divide

Axes = tuple[int, ...]


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The lowest and the highest value of a type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (False, True)


def mean(x: Array, axes: Axes, keep_dims: bool = True) -> Array:
    """The mean, without numpy's warning where there are no elements."""
    total = np.asarray(x.sum(axes, keepdims=keep_dims))
    return np.asarray(divide(total, np.array(math.prod(x.shape[axis] for axis in axes), total.dtype)))


@reference(ops.ReduceSum)
def reduce_sum(x: Array, axes: Axes, keep_dims: bool) -> Array:
    return x.sum(axes, keepdims=keep_dims)


@reference(ops.ReduceSumSquare)
def reduce_sum_square(x: Array, axes: Axes, keep_dims: bool) -> Array:
    return np.square(x).sum(axes, keepdims=keep_dims)


@reference(ops.ReduceMean)
def reduce_mean(x: Array, axes: Axes, keep_dims: bool) -> Array:
    return mean(x, axes, keep_dims)


@reference(ops.ReduceProd)
def reduce_prod(x: Array, axes: Axes, keep_dims: bool) -> Array:
    return x.prod(axes, keepdims=keep_dims)


@reference(ops.ReduceMax)
def reduce_max(x: Array, axes: Axes, keep_dims: bool) -> Array:
    return x.max(axes, keepdims=keep_dims, initial=extremes(x.dtype)[0])


@reference(ops.ReduceMin)
def reduce_min(x: Array, axes: Axes, keep_dims: bool) -> Array:
    return x.min(axes, keepdims=keep_dims, initial=extremes(x.dtype)[1])


@reference(ops.Moments)
def moments(x: Array, axes: Axes, keep_dims: bool) -> tuple[Array, Array]:
    return mean(x, axes, keep_dims), mean(np.square(x - mean(x, axes)), axes, keep_dims)


@reference(ops.Argmax)
def argmax(x: Array, axis: int, *, out: TensorType) -> Array:
    return x.argmax(axis).reshape(out.shape)


@reference(ops.Argmin)
def argmin(x: Array, axis: int, *, out: TensorType) -> Array:
    return x.argmin(axis).reshape(out.shape)


@reference(ops.TopK)
def top_k(x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    if largest:  # Sorting the mirror image and mirroring the result keeps equal elements in order.
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(x, kind="stable")
    return np.take_along_axis(x, order[..., :k], -1), order[..., :k]


@reference(ops.CumulativeSum)
def cumulative_sum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    rows = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
    return np.moveaxis(rows.cumsum(0)[:: -1 if reverse else 1], 0, axis)
