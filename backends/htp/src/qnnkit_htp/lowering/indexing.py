"""Ops that work at indices. Each turns them into offsets for the gather, scatter, top_k or nonzero primitive."""

from collections.abc import Sequence
from typing import Any

from qnnkit import Builder, DType, Size, Tensor, TensorType, ops
from qnnkit.extend import slice_along
from qnnkit.sizes import Expr, Shape
from qnnkit_htp.ir.parameters import Mode
from qnnkit_htp.ir.primitives import along, dense, elementwise, primitive, value
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import POSITION, REAL, Read, Term, clamp, constant, load, minimum, position, select
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.lowering.movement import joined, same_type, taken

INDEX = DType.INT64
_NOWHERE = -(1 << 62)
"""An offset that is outside every tensor, so that the primitive that gets it fails the run."""
_FOLDS = {"NONE": "REPLACE", "ADD": "SUM", "MUL": "PRODUCT", "MAX": "MAX"}


def offsets(access: Access) -> Term:
    """Where each element of an access lies."""
    return load(Read(POSITION, access))


def scattered(
    g: Builder, x: Tensor, around: Sequence[Size], indices: Tensor, updates: Tensor, fold: str, kernel: str = "scatter"
) -> Any:
    """x, seen as (outer, length, inner), with updates folded in at indices along its length."""
    if fold != "REPLACE" and x.dtype is DType.FLOAT16:
        x, updates = (elementwise(g, value(each), each.type.with_dtype(REAL)) for each in (x, updates))
    inputs = [same_type(x), dense(indices), same_type(updates)]
    return primitive(g, kernel, inputs, x.type, parameters=(tuple(around), Mode("FOLD", fold)))


def best_positions(g: Builder, x: Tensor, count: Size, *, largest: bool) -> Any:
    """Where the best elements along the last axis are, in order; equal ones keep theirs."""
    parameters = (*along(x.shape, x.rank - 1), count, largest)
    return primitive(g, "top_k", [dense(x)], TensorType((*x.shape[:-1], count), INDEX), parameters=parameters)


def running_sums(g: Builder, x: Tensor, axis: int = 0, *, exclusive: bool = False, reverse: bool = False) -> Any:
    """Cumulative sums; floats give float32."""
    out = x.type.with_dtype(REAL if x.dtype.is_float else x.dtype)
    return primitive(g, "scan", [dense(x)], out, parameters=(*along(x.shape, axis), exclusive, reverse))


def true_positions(g: Builder, mask: Tensor, count: Expr) -> Any:
    """The offsets of a boolean tensor's true elements. This step finds `count`."""
    return primitive(g, "nonzero", [dense(mask)], TensorType((count,), INDEX), finds=count)


def coordinates(g: Builder, flat: Tensor, shape: Shape, dtype: DType = INDEX) -> Tensor:
    """Offsets into a shape as a row of coordinates for each."""
    column, strides = TensorType((flat.size, 1), dtype), Access.dense(shape).strides
    terms = (value(flat, column.shape) / stride % size for size, stride in zip(shape, strides, strict=True))
    return joined(g, [elementwise(g, term, column) for term in terms], 1, column.with_shape((flat.size, len(shape))))


def _stepped(start: Term, index: Term, length: Size, stride: Size) -> Term:
    """An offset after `index` strides, where a negative index counts from the end of the axis."""
    wide = index.to(INDEX)
    if index.dtype.limits[0] < 0:
        wide = select(wide < 0, wide + length, wide)
    return select((wide < 0) | (wide >= length) | (start < 0), _NOWHERE, start + wide * stride)


def _element_offsets(g: Builder, node: ops.GatherElements | ops.ScatterElements) -> Tensor:
    shape, strides, axis = node.indices.shape, Access.dense(node.x.shape).strides, node.axis
    start = offsets(Access(shape, (*strides[:axis], 0, *strides[axis + 1 :])))
    return elementwise(g, _stepped(start, value(node.indices), node.x.shape[axis], strides[axis]), INDEX, shape)


def _slice_offsets(g: Builder, node: ops.GatherNd | ops.ScatterNd, shared: int = 0) -> tuple[Shape, Tensor]:
    """x as a list of slices, and the number of each that is indexed."""
    *points, length = node.indices.shape
    end, shape = shared + int(length), (*points, 1)
    strides = Access.dense(node.x.shape[:end]).strides
    flat = elementwise(g, offsets(Access(shape, (*strides[:shared], *[0] * (len(shape) - shared)))), INDEX, shape)
    for column, axis in enumerate(range(shared, end)):
        index = value(slice_along(g, node.indices, -1, column, column + 1))
        flat = elementwise(g, _stepped(value(flat), index, node.x.shape[axis], strides[axis]), flat.type)
    return along(node.x.shape, 0, end), flat


def _indexes_all_lines(node: ops.GatherElements | ops.ScatterElements) -> bool:
    """Whether the indices have the data's size on every axis but their own, as they nearly always do."""
    pairs = enumerate(zip(node.x.shape, node.indices.shape, strict=True))
    return all(size == indexed for axis, (size, indexed) in pairs if axis != node.axis)


@lowers(ops.GatherElements)
def gather_elements(g: Builder, node: ops.GatherElements) -> Any:
    if _indexes_all_lines(node):
        parameters = (along(node.x.shape, node.axis), node.indices.shape[node.axis])
        inputs = [same_type(node.x), dense(node.indices)]
        return primitive(g, "gather_elements", inputs, node.x.type.with_shape(node.out.shape), parameters=parameters)
    return taken(g, node.x, (1, node.x.size, 1), _element_offsets(g, node), node.out.shape)


@lowers(ops.GatherNd)
def gather_nd(g: Builder, node: ops.GatherNd) -> Tensor:
    return taken(g, node.x, *_slice_offsets(g, node, node.batch_dims), node.out.shape)


@lowers(ops.ScatterElements, widen=False)
def scatter_elements(g: Builder, node: ops.ScatterElements) -> Any:
    fold = _FOLDS[node.reduction.name]
    if _indexes_all_lines(node):
        around = (*along(node.x.shape, node.axis), node.indices.shape[node.axis])
        return scattered(g, node.x, around, node.indices, node.updates, fold, "scatter_elements")
    return scattered(g, node.x, (1, node.x.size, 1), _element_offsets(g, node), node.updates, fold)


@lowers(ops.ScatterNd, widen=False)
def scatter_nd(g: Builder, node: ops.ScatterNd) -> Any:
    return scattered(g, node.x, *_slice_offsets(g, node), node.updates, _FOLDS[node.reduction.name])


@lowers(ops.OneHot)
def one_hot(g: Builder, node: ops.OneHot) -> Tensor:
    shape = node.out.shape
    indices = value(node.indices, (*shape[: node.axis], 1, *shape[node.axis + 1 :])).to(INDEX)
    on, off = (constant(each, node.dtype) for each in node.stored_values)
    return elementwise(g, select(indices.equals(position(shape, node.axis)), on, off), node.out.type)


@lowers(ops.NonZero, widen=False)
def non_zero(g: Builder, node: ops.NonZero) -> Tensor:
    mask = elementwise(g, value(node.x).to(DType.BOOL), node.x.type.with_dtype(DType.BOOL))
    assert node.own_extent is not None
    return coordinates(g, true_positions(g, mask, node.own_extent), node.x.shape, node.dtype)


@lowers(ops.TopK, widen=False)
def top_k(g: Builder, node: ops.TopK) -> list[Tensor]:
    best = best_positions(g, node.x, node.k, largest=node.largest)
    rows = offsets(Access(best.shape, (*Access.dense(node.x.shape).strides[:-1], 0)))
    flat = elementwise(g, rows + value(best), best.type)
    return [taken(g, node.x, (1, node.x.size, 1), flat, best.shape), best]


@lowers(ops.CumulativeSum, widen=False)
def cumulative_sum(g: Builder, node: ops.CumulativeSum) -> Any:
    return running_sums(g, node.x, node.axis, exclusive=node.exclusive, reverse=node.reverse)


def take_along(g: Builder, x: Tensor, axis: int, indices: Term, count: Size) -> Tensor:
    """`count` slices of x along an axis. An index beyond an edge takes the slice at the edge."""
    inside = elementwise(g, clamp(indices, 0, x.shape[axis] - 1), INDEX, (count,))
    return taken(g, x, along(x.shape, axis), inside, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


@lowers(ops.Pad, accepts=lambda node: node.scheme is not ops.PadScheme.CONSTANT)
def pad_from_edges(g: Builder, node: ops.Pad) -> Tensor:
    y, repeats_edge = node.x, int(node.scheme is ops.PadScheme.MIRROR_SYMMETRIC)
    for axis, (before, after) in enumerate(node.pad_amount):
        if (before, after) != (0, 0):
            length, count = node.x.shape[axis], node.out.shape[axis]
            at = position((count,), 0) - before
            if node.scheme is not ops.PadScheme.EDGE:
                at = select(at < 0, -at - repeats_edge, minimum(at, 2 * length - 2 + repeats_edge - at))
            y = take_along(g, y, axis, at, count)
    return y
