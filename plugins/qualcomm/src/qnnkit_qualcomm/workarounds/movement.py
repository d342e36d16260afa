"""Workarounds for ops that only arrange elements."""

import itertools
from typing import Any

import numpy as np

from qnnkit import REALS, Builder, DType, OpDef, Pass, Tensor, ops, sizes
from qnnkit.extend import slice_along
from qnnkit.passes import can_merge_axes, with_merged_axes
from qnnkit_qualcomm.known_bugs import interpolation_fault
from qnnkit_qualcomm.workarounds.helpers import converted, filled, is_float, origin, tiled
from qnnkit_qualcomm.workarounds.table import workaround


@workaround(
    (ops.Reshape, ops.Squeeze, ops.ExpandDims), lambda node: not isinstance(node, ops.Reshape) or node.new_shape
)
def plain_reshape(g: Builder, node: ops.Movement) -> Any:
    """Squeeze, ExpandDims and a Reshape with a shape input are refused at some ranks.

    A plain Reshape.
    """
    return g.Reshape(node.x, shape=node.out.shape)


@workaround(ops.Concat, lambda node: 0 not in node.out.shape and any(0 in tensor.shape for tensor in node.operands))
def concat_without_empty_parts(g: Builder, node: ops.Concat) -> Any:
    """A Concat with an empty part is refused.

    The other parts.
    """
    return g.like(node, *(tensor for tensor in node.operands if 0 not in tensor.shape))


@workaround(
    ops.Pad,
    lambda node: (
        0 not in node.x.shape and all(not x.quantization or x.quantization.axis is None for x in (node.x, node.out))
    ),
)
def pad_by_joining(g: Builder, node: ops.Pad) -> Any:
    """Pad often leaves input values or a neighbouring op's own padding in the border, and takes no integers.

    A Concat for each axis, with constants or with slices of the input.
    """
    y = converted(g, node.x, node.out)
    for axis, pads in enumerate(node.pad_amount):
        before, after = map(int, pads)
        if node.scheme is ops.PadScheme.CONSTANT:
            front, back = ([filled(g, y, axis, n, node.pad_constant_value)] if n else [] for n in (before, after))
        else:
            sources = np.pad(np.arange(int(y.shape[axis])), (before, after), _NUMPY_PADDING[node.scheme]).tolist()
            front, back = (_slices(g, y, axis, part) for part in (sources[:before], sources[len(sources) - after :]))
        y = g.Concat(*front, y, *back, axis=axis) if before or after else y
    return y


_NUMPY_PADDING: dict[ops.PadScheme, Any] = {
    ops.PadScheme.EDGE: "edge",
    ops.PadScheme.MIRROR_REFLECT: "reflect",
    ops.PadScheme.MIRROR_SYMMETRIC: "symmetric",
}


def _slices(g: Builder, x: Tensor, axis: int, positions: list[int]) -> list[Tensor]:
    """The border along an axis. Its positions are all the same, or fall by one each."""
    if len(set(positions)) > 1:
        return [slice_along(g, x, axis, positions[0], positions[-1] - 1, -1)]
    return [slice_along(g, x, axis, positions[0], positions[0] + 1)] * len(positions) if positions else []


_SOUND_NEAREST = {
    (ops.TransformationMode.ASYMMETRIC, ops.NearestMode.FLOOR),
    (ops.TransformationMode.ALIGN_CORNERS, ops.NearestMode.ROUND_PREFER_CEIL),
}


def _resizes_unsoundly(node: ops.Resize) -> bool:
    if node.interpolation_mode is not ops.InterpolationMode.NEAREST:
        return is_float(node) and bool(interpolation_fault(node))
    is_image = node.x.rank == 4 and node.x.dtype in REALS
    return not (is_image and (node.transformation_mode, node.nearest_mode) in _SOUND_NEAREST)


@workaround(ops.Resize, _resizes_unsoundly)
def resize_by_gathering(g: Builder, node: ops.Resize) -> Any:
    """Resize is refused or wrong in most nearest modes, at rank 5, and with `exclude_outside`.

    Gathers along each axis, blended with constant weights.
    """
    return converted(g, node.decompose(g), node.out)


@workaround(
    OpDef,
    lambda node: can_merge_axes(node) and not (isinstance(node, ops.Convert) and node.x.rank == 5),
    priority=Pass.LATE,
)
def axes_merged(g: Builder, node: OpDef) -> Any:
    """Rank 6 is refused, and many ops are refused or wrong at rank 5.

    Neighbouring axes that the op treats alike are merged.
    """
    return with_merged_axes(g, node)


@workaround(ops.Transpose, lambda node: node.x.rank == 5 and node.x.dtype is DType.INT32, priority=Pass.MIDDLE)
def integers_transposed_in_steps(g: Builder, node: ops.Transpose) -> Any:
    """A Transpose of integers is refused at rank 5.

    One of rank 4 for each axis that moves.
    """
    y, order = node.x, list(range(node.x.rank))
    for place, axis in enumerate(node.perm):
        if (found := order.index(axis)) != place:
            spans = order[:place], order[place:found], [axis], order[found + 1 :]
            y = g.Reshape(y, shape=[sizes.product([node.x.shape[own] for own in span]) for span in spans])
            y = g.Transpose(y, perm=(0, 2, 1, 3))
            order.insert(place, order.pop(found))
    return g.Reshape(y, shape=node.out.shape)


def _sliced_axes(node: ops.StridedSlice) -> list[int]:
    return [axis for axis, span in enumerate(node.spans) if span != (0, node.x.shape[axis], 1)]


@workaround(
    ops.StridedSlice,
    lambda node: node.x.rank == 5 and node.x.dtype is DType.INT32 and len(_sliced_axes(node)) > 1,
    priority=Pass.MIDDLE,
)
def integers_sliced_in_steps(g: Builder, node: ops.StridedSlice) -> Any:
    """A slice of integers at rank 5 can end the process.

    One for each axis, around which the others merge.
    """
    y = node.x
    for axis in _sliced_axes(node):
        first, count, step = node.spans[axis]
        y = slice_along(g, y, axis, first, first + (count - 1) * step + (1 if step > 0 else -1), step)
    return g.Reshape(y, shape=node.out.shape)


def _swaps_equal_axes_among_ones(node: ops.Transpose) -> bool:
    long = [axis for axis in node.perm if node.x.shape[axis] != 1]
    if node.x.quantization and node.x.quantization.axis is not None:
        return False
    return node.x.rank == 4 and len(long) == 2 and long[0] > long[1] and len({node.x.shape[axis] for axis in long}) == 1


@workaround(ops.Transpose, _swaps_equal_axes_among_ones)
def square_transposed_as_a_matrix(g: Builder, node: ops.Transpose) -> Any:
    """A Transpose of a square among axes of size 1 is dropped before a Reshape.

    One of rank 2.
    """
    side = max(map(int, node.x.shape))
    square = g.Transpose(g.Reshape(node.x, shape=(side, side)), perm=(1, 0))
    return converted(g, g.Reshape(square, shape=node.out.shape), node.out)


def _takes_first_quarter(node: OpDef) -> bool:
    x = node.operands[0]
    if x.rank < 2 or x.shape[-1] not in (4, 8, 16, 32, 64) or x.size == x.shape[-1] or 0 in node.outputs[0].shape:
        return False
    quarter = int(x.shape[-1]) // 4
    if isinstance(node, ops.StridedSlice):
        begin, length, stride = node.spans[-1]
        return (begin, length) == (0, quarter) and (stride == 1 or quarter == 1)
    if isinstance(node, ops.Gather):
        indices = node.indices.data
        return node.axis == x.rank - 1 and indices is not None and indices.tolist() == [*range(quarter)]
    return node.outputs[0].shape[-1] == quarter


@workaround((ops.StridedSlice, ops.Split, ops.Gather), _takes_first_quarter)
def quarters_as_an_axis(g: Builder, node: OpDef) -> Any:
    """Taking the first quarter of a short last axis gives wrong values in the last rows.

    That axis is cut into four first, and the quarter is taken along the new one.
    """
    x = node.operands[0]
    quarters = g.Reshape(x, shape=(-1, 4, x.shape[-1] // 4))
    first = g.Reshape(slice_along(g, quarters, 1, 0, 1), shape=(*x.shape[:-1], -1))
    for axis, (begin, length, stride) in enumerate(node.spans[:-1] if isinstance(node, ops.StridedSlice) else ()):
        if (length, stride) != (x.shape[axis], 1):
            first = slice_along(
                g, first, axis, begin, begin + (length - 1) * stride + (1 if stride > 0 else -1), stride
            )
    ends = itertools.accumulate(part.shape[-1] for part in node.outputs)
    others = [slice_along(g, x, x.rank - 1, start, end) for start, end in itertools.pairwise(ends)]
    parts = [g.Reshape(first, shape=node.outputs[0].shape), *others]
    return [converted(g, part, old) for part, old in zip(parts, node.outputs, strict=True)]


def _is_fill(x: Tensor) -> bool:
    return x.data is not None and x.data.size > 0 and bool((x.data == x.data.flat[0]).all())


def _pads_unsoundly(node: ops.Concat) -> bool:
    fills = list(filter(_is_fill, node.xs))
    neighbours = [*(origin(x) for x in node.xs), *node.out.consumers]
    is_chained = any(isinstance(other, ops.Concat | ops.StridedSlice | ops.Gather) for other in neighbours)
    is_zero = all(np.all(x.data == (-x.quantization.offset[0] if x.quantization else 0)) for x in fills)
    return bool(fills) and (node.out.dtype.numpy.kind == "i" or is_chained or not is_zero)


@workaround(ops.Concat, _pads_unsoundly)
def fill_by_gathering(g: Builder, node: ops.Concat) -> Any:
    """A Concat with a constant of one value becomes a Pad, which is wrong unless it is of real zeros and stands alone.

    A constant of two values is joined, and a Gather repeats the first.
    """
    parts, positions, start = [], [], 0
    for x in node.xs:
        length = int(x.shape[node.axis])
        if x.data is not None and _is_fill(x):
            fill = x.data.take([0], node.axis)
            pair = np.concatenate([fill, (fill == 0).astype(fill.dtype)], node.axis)
            parts.append(g.constant(pair, x.dtype, quantization=x.quantization))
            positions.append(np.full(length, start))
        else:
            parts.append(x)
            positions.append(np.arange(start, start + length))
        start += int(parts[-1].shape[node.axis])
    return g.Gather(g.like(node, *parts), np.concatenate(positions).astype(np.int32), axis=node.axis)


def _broadcasts_unsoundly(node: OpDef) -> bool:
    is_plain = isinstance(node, ops.ElementWiseAdd | ops.ElementWiseSubtract | ops.ElementWiseMultiply) and is_float(
        node
    )
    broadcasts = any(x.shape != node.out.shape for x in node.operands)
    has_one_scale = all(not x.quantization or x.quantization.axis is None for x in node.operands)
    return node.out.rank > 4 + is_plain and broadcasts and has_one_scale and not can_merge_axes(node)


@workaround((ops.Binary, ops.ElementWiseSelect), _broadcasts_unsoundly)
def operands_in_full(g: Builder, node: OpDef) -> Any:
    """Above rank 4, broadcasting along every other axis is refused or wrong.

    The operands are tiled to the result's shape.
    """
    return g.like(node, *(tiled(g, x, node.out.shape) for x in node.operands))
