"""Sparse tensors. Nothing here but SparseToDense takes memory in proportion to the shape."""

import numpy as np

from qnnkit import Array, ErrorCode, QnnError, TensorType, ops, reference
from qnnkit.extend import Entries


def firsts(indices: Array) -> Array:
    """For each row, the number of the first row that equals it."""
    _, first, which = np.unique(indices, axis=0, return_index=True, return_inverse=True)
    return first[which.ravel()]


def coalesced(indices: Array, values: Array) -> Entries:
    """Entries in which the first of a repeated index holds the sum, and the others zero."""
    sums = np.zeros_like(values)
    np.add.at(sums, firsts(indices), values)
    return Entries(indices, sums)


def by_site(x: Entries, rank: int, channels: int) -> Entries:
    """The same tensor, sparse along every axis but the last."""
    count, dimensions = x.indices.shape
    if dimensions == rank:
        rows = np.zeros((count, channels))
        rows[np.arange(count), x.indices[:, -1]] = x.values
        return Entries(x.indices[:, :-1], rows)
    entry, *inner = np.indices(x.values.shape[:-1]).reshape(rank - dimensions, -1)
    return Entries(np.column_stack([x.indices[entry], *inner]), x.values.reshape(len(entry), channels))


@reference(ops.CreateSparse)
def create_sparse(indices: Array, values: Array, shape: tuple[int, ...], *, node: ops.CreateSparse) -> Entries:
    if node.capacity is not None and len(indices) > node.capacity:
        raise node.overflow(len(indices))
    if (outside := ((indices < 0) | (indices >= shape[: indices.shape[1]])).any(1)).any():
        raise QnnError(
            ErrorCode.GRAPH_ERROR_TENSOR_SPARSITY,
            f"{node} met an index that is out of range.",
            f"the index is {indices[outside][0].tolist()}, and the shape is {list(shape)}.",
            "check the values of the inputs; the graph is still usable.",
        )
    return coalesced(indices.astype(np.int64), values)


@reference(ops.GetSparseIndices)
def get_sparse_indices(x: Entries) -> Array:
    return x.indices


@reference(ops.GetSparseValues)
def get_sparse_values(x: Entries) -> Array:
    return x.values


@reference(ops.SparseToDense)
def sparse_to_dense(x: Entries, *, out: TensorType) -> Array:
    y = np.zeros(out.shape, out.dtype.numpy)
    np.add.at(y, tuple(x.indices.T), x.values.astype(y.dtype))
    return y
