"""Workarounds for gathers and scatters."""

import math
from typing import Any

import numpy as np

from qnnkit import Builder, DType, Pass, ops, sizes
from qnnkit.extend import slice_along
from qnnkit_qualcomm.ranges import indexed_lengths, may_be_negative
from qnnkit_qualcomm.workarounds.helpers import encoding
from qnnkit_qualcomm.workarounds.table import workaround


def _has_unsound_indices(node: ops.Gather) -> bool:
    return node.indices.rank == 0 or (node.indices.rank > 1 and (node.out.rank > 4 or bool(node.x.quantization)))


@workaround(ops.Gather, _has_unsound_indices)
def gather_by_a_vector(g: Builder, node: ops.Gather) -> Any:
    """Gather is refused or wrong with indices of rank 0, and with several axes of them at rank 5 or in fixed point.

    Reshapes around it.
    """
    return g.Reshape(g.like(node, node.x, g.Reshape(node.indices, shape=(-1,))), shape=node.out.shape)


@workaround(ops.GatherNd, lambda node: node.indices.data is not None and node.indices.shape[-1] != 0)
def gather_from_flat_rows(g: Builder, node: ops.GatherNd) -> Any:
    """GatherNd with constant indices, which transformers read their masks with, often cannot be finalized.

    A Gather of rows.
    """
    assert node.indices.data is not None
    coordinates = np.moveaxis(node.indices.data, -1, 0)
    indexed = tuple(map(int, node.x.shape[: node.batch_dims + len(coordinates)]))
    batches = np.indices(coordinates.shape[1:], sparse=True)[: node.batch_dims]
    rows = np.asarray(np.ravel_multi_index((*batches, *coordinates), indexed, mode="wrap"), np.int32)
    flat = g.Reshape(node.x, shape=(-1, *node.x.shape[len(indexed) :]))
    return g.Reshape(g.Gather(flat, rows.ravel(), **encoding(node.out)), shape=node.out.shape)


@workaround(
    (ops.Gather, ops.GatherElements, ops.GatherNd, ops.ScatterElements, ops.ScatterNd),
    lambda node: may_be_negative(node.indices),
    once=True,
)
def indices_from_the_start(g: Builder, node: Any) -> Any:
    """Negative indices are refused or misread.

    Their remainders by the axis's length.
    """
    return g.like(node, node.x, g.ElementWiseMod(node.indices, indexed_lengths(node)), *node.inputs[2:])


def _gathers_by_computed_indices(node: ops.GatherNd) -> bool:
    indices = node.indices
    return bool(indices.data is None and indices.shape[-1] and not may_be_negative(indices))


@workaround(ops.GatherNd, _gathers_by_computed_indices)
def batches_as_flat_rows(g: Builder, node: ops.GatherNd) -> Any:
    """GatherNd with computed indices is right for only some shapes.

    A Gather of rows, at computed positions.
    """
    shared, length, last = node.batch_dims, int(node.indices.shape[-1]), node.indices.rank - 1
    batches = tuple(map(int, node.x.shape[:shared]))
    rows = g.constant(np.arange(np.prod(batches), dtype=np.int32).reshape(batches + (1,) * (last + 1 - shared)))
    indices = g.Cast(node.indices, dtype=DType.INT32)
    for axis in range(length):
        coordinate = slice_along(g, indices, last, axis, axis + 1)
        rows = g.ElementWiseAdd(g.ElementWiseMultiply(rows, int(node.x.shape[shared + axis])), coordinate)
    flat = g.Reshape(node.x, shape=(-1, *node.x.shape[shared + length :]))
    return g.Reshape(g.Gather(flat, g.Reshape(rows, shape=(-1,)), **encoding(node.out)), shape=node.out.shape)


def _gathers_unsound_rows(node: ops.Gather) -> bool:
    row, encoded = node.x.shape[node.axis + 1 :], node.x.quantization
    is_unsound = node.x.dtype is DType.INT32 or (
        encoded and encoded.axis is None and sizes.product(row) in (2, 4, 8, 16, 32)
    )
    return bool(row and node.indices.rank and is_unsound)


@workaround(ops.Gather, _gathers_unsound_rows, priority=Pass.MIDDLE)
def integers_gathered_last(g: Builder, node: ops.Gather) -> Any:
    """A Gather of integers, or of short fixed-point rows, reads the wrong memory along any axis but the last.

    Transposes around it.
    """
    shape = node.x.shape
    rows = g.Reshape(node.x, shape=(sizes.product(shape[: node.axis]), shape[node.axis], -1))
    y = g.Gather(g.Transpose(rows, perm=(0, 2, 1)), g.Reshape(node.indices, shape=(-1,)), axis=2)
    return g.Reshape(g.Transpose(y, perm=(0, 2, 1)), shape=node.out.shape)


def _needs_flat_positions(node: ops.GatherElements | ops.ScatterElements) -> bool:
    return (node.x.rank > 4 or bool(node.params.get("reduction"))) and not may_be_negative(node.indices)


@workaround((ops.GatherElements, ops.ScatterElements), _needs_flat_positions)
def elements_by_flat_positions(g: Builder, node: Any) -> Any:
    """GatherElements and ScatterElements are refused at rank 5, and with a reduction.

    A Gather or a ScatterNd on the flattened tensor.
    """
    shape = [int(size) for size in node.x.shape]
    places = np.indices([int(size) for size in node.indices.shape])
    places[node.axis] = 0
    starts = np.ravel_multi_index(tuple(places), shape).astype(np.int32).ravel()
    indices = g.Reshape(g.Cast(node.indices, dtype=DType.INT32), shape=(-1,))
    positions = g.ElementWiseAdd(g.ElementWiseMultiply(indices, math.prod(shape[node.axis + 1 :])), starts)
    flat = g.Reshape(node.x, shape=(-1,))
    if isinstance(node, ops.GatherElements):
        y = g.Gather(flat, positions, **encoding(node.out))
    else:
        coordinates, updates = g.Reshape(positions, shape=(-1, 1)), g.Reshape(node.updates, shape=(-1,))
        y = g.ScatterNd(flat, coordinates, updates, reduction=node.reduction, **encoding(node.out))
    return g.Reshape(y, shape=node.out.shape)
