"""Ops that read or write at indices held in a tensor."""

import math

import numpy as np

from qnnkit import Array, ErrorCode, OpDef, QnnError, ops, reference

_COMBINE = {
    ops.ScatterReduction.ADD: np.add,
    ops.ScatterReduction.MUL: np.multiply,
    ops.ScatterReduction.MAX: np.maximum,
}


def checked(node: OpDef, indices: Array, length: int) -> Array:
    """Indices into an axis, with negative ones counted from its end."""
    if (outside := (indices < -length) | (indices >= length)).any():
        raise QnnError(
            ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
            f"{node} met an index that is out of range.",
            f"the index is {indices[outside].flat[0]}, and the axis has {length} elements.",
            "check the values of the inputs; the graph is still usable.",
        )
    return np.asarray(indices.astype(np.int64) % max(length, 1))


def _own_places(node: OpDef, x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = checked(node, indices, x.shape[axis])
    return tuple(places)


def _flat_places(node: OpDef, lengths: tuple[int, ...], indices: Array) -> Array:
    """Coordinates along the last axis as row-major offsets."""
    offsets = np.zeros(indices.shape[:-1], np.int64)
    for axis, length in enumerate(lengths):
        offsets = offsets * length + checked(node, indices[..., axis], length)
    return offsets


def _scattered(x: Array, places: tuple[Array, ...], updates: Array, reduction: ops.ScatterReduction) -> Array:
    y = x.copy()
    if reduction is ops.ScatterReduction.NONE:
        y[places] = updates
    else:
        _COMBINE[reduction].at(y, places, updates)
    return y


@reference(ops.Gather)
def gather(x: Array, indices: Array, axis: int, *, node: OpDef) -> Array:
    return x.take(checked(node, indices, x.shape[axis]), axis)


@reference(ops.GatherElements)
def gather_elements(x: Array, indices: Array, axis: int, *, node: OpDef) -> Array:
    return x[_own_places(node, x, indices, axis)]


@reference(ops.GatherNd)
def gather_nd(x: Array, indices: Array, batch_dims: int, *, node: OpDef) -> Array:
    end = batch_dims + indices.shape[-1]
    slices = x.reshape(*x.shape[:batch_dims], math.prod(x.shape[batch_dims:end]), *x.shape[end:])
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return slices[*batches, _flat_places(node, x.shape[batch_dims:end], indices)]


@reference(ops.ScatterElements)
def scatter_elements(x: Array, indices: Array, updates: Array, *, node: ops.ScatterElements) -> Array:
    return _scattered(x, _own_places(node, x, indices, node.axis), updates, node.reduction)


@reference(ops.ScatterNd)
def scatter_nd(x: Array, indices: Array, updates: Array, *, node: ops.ScatterNd) -> Array:
    end = indices.shape[-1]
    slices = x.reshape(math.prod(x.shape[:end]), *x.shape[end:])
    return _scattered(slices, (_flat_places(node, x.shape[:end], indices),), updates, node.reduction).reshape(x.shape)


@reference(ops.OneHot)
def one_hot(indices: Array, depth: int, axis: int, *, stored_values: tuple[float, float]) -> Array:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), *stored_values), -1, axis)


@reference(ops.NonZero)
def non_zero(x: Array) -> Array:
    return np.argwhere(x)
