"""Workarounds for sums and rankings along an axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qnnkit import Builder, DType, Tensor, ops
from qnnkit.extend import slice_along
from qnnkit.passes import along_last_axis, can_merge_axes
from qnnkit_qualcomm.ranges import value_range
from qnnkit_qualcomm.workarounds.helpers import converted, filled, is_float, is_quantized
from qnnkit_qualcomm.workarounds.table import workaround

_EXACT_IN_FLOAT32 = 2**24
_BLOCK = 64
_LONGEST_RANKED = 2**15


def _may_round(node: ops.ReduceSum | ops.CumulativeSum) -> bool:
    low, high = value_range(node.out) if node.x.dtype is DType.INT32 else (0, 0)
    return max(-low, high) > _EXACT_IN_FLOAT32


@workaround(ops.ReduceSum, _may_round)
def integer_sum_by_halves(g: Builder, node: ops.ReduceSum) -> Any:
    """An integer ReduceSum adds in float32, and so rounds beyond 2²⁴.

    Each axis's halves are added until one element is left.
    """
    return _by_halves(g, node, g.ElementWiseAdd, 0)


def _by_halves(g: Builder, node: ops.Reduction, combine: Callable[[Tensor, Tensor], Tensor], neutral: int) -> Any:
    y = node.x
    for axis in node.axes:
        while (length := int(y.shape[axis])) > 1:
            y = g.Concat(y, filled(g, y, axis, 1, neutral), axis=axis) if length % 2 else y
            half = (length + 1) // 2
            y = combine(slice_along(g, y, axis, 0, half), slice_along(g, y, axis, half, 2 * half))
    return g.Reshape(y, shape=node.out.shape)


def _delayed(g: Builder, x: Tensor, axis: int, distance: int) -> Any:
    """The elements moved along an axis, with zeros before them."""
    zeros = filled(g, x, axis, distance, 0)
    return slice_along(g, g.Concat(zeros, x, axis=axis), axis, 0, x.shape[axis])


@workaround(ops.CumulativeSum, lambda node: (node.exclusive or node.reverse) and not node.x.quantization)
def forward_running_sum(g: Builder, node: ops.CumulativeSum) -> Any:
    """CumulativeSum is wrong with `exclusive` or `reverse`.

    The elements are shifted, or turned round.
    """

    def turned(x: Tensor) -> Any:
        return slice_along(g, x, node.axis, x.shape[node.axis] - 1, -1, -1) if node.reverse else x

    x = _delayed(g, turned(node.x), node.axis, 1) if node.exclusive else turned(node.x)
    return turned(g.CumulativeSum(x, axis=node.axis))


@workaround(ops.CumulativeSum, _may_round)
def integer_running_sum_by_doubling(g: Builder, node: ops.CumulativeSum) -> Any:
    """An integer CumulativeSum adds in float32, and so rounds beyond 2²⁴.

    Shifted copies are added, at distances that double.
    """
    y = node.x
    for power in range((int(y.shape[node.axis]) - 1).bit_length()):
        y = g.ElementWiseAdd(y, _delayed(g, y, node.axis, 2**power))
    return y


@workaround(ops.CumulativeSum, is_float)
def running_sum_by_products(g: Builder, node: ops.CumulativeSum) -> Any:
    """A float CumulativeSum rounds after every element, and so drifts.

    A MatMul with a triangle for each block of 64, plus the running sum of the blocks.
    """

    def running_sums(x: Tensor) -> Any:
        length = int(x.shape[-1])
        block = min(length, _BLOCK)
        blocks = math.ceil(length / block)
        rows = g.Pad(g.Reshape(x, shape=(-1, length)), pad_amount=((0, 0), (0, blocks * block - length)))
        y = g.MatMul(g.Reshape(rows, shape=(-1, block)), g.constant(np.tri(block).T, x.dtype))
        if blocks > 1:
            y = g.Reshape(y, shape=(-1, blocks, block))
            y = g.ElementWiseAdd(y, g.CumulativeSum(slice_along(g, y, 2, block - 1, block), axis=1, exclusive=True))
        return g.Reshape(slice_along(g, g.Reshape(y, shape=rows.shape), 1, 0, length), shape=x.shape)

    return along_last_axis(g, node.x, (node.axis,), running_sums)


@workaround(ops.TopK, lambda node: int(node.x.shape[-1]) > max(_LONGEST_RANKED, 4 * int(node.k)))
def top_k_of_pieces(g: Builder, node: ops.TopK) -> Any:
    """TopK's indices wrap around at 65,536.

    A TopK of each half, and one of their results.
    """
    length = int(node.x.shape[-1])
    half, last = length // 2, node.x.rank - 1
    (early, early_at), (late, late_at) = (
        g.like(node, slice_along(g, node.x, last, *span), dtype=DType.INT32) for span in ((0, half), (half, length))
    )
    values, places = g.like(node, g.Concat(early, late), dtype=DType.INT32)
    indices = g.GatherElements(g.Concat(early_at, g.ElementWiseAdd(late_at, half)), places, axis=last)
    return values, g.Cast(indices, dtype=node.dtype)


@workaround(ops.TopK, lambda node: node.x.shape[-1] != 1, once=True)
def top_k_from_the_end(g: Builder, node: ops.TopK) -> Any:
    """TopK puts the last of equal elements first.

    A TopK of the reversed rows.
    """
    end = int(node.x.shape[-1]) - 1
    values, indices = g.like(node, slice_along(g, node.x, node.x.rank - 1, end, -1, -1), dtype=DType.INT32)
    return values, g.Cast(g.ElementWiseSubtract(end, indices), dtype=node.dtype)


@workaround(ops.Argmin, lambda node: node.x.dtype is DType.INT32 or node.x.dtype.is_float)
def argmin_as_argmax(g: Builder, node: ops.Argmin) -> Any:
    """Argmin refuses integers, and is wrong for pairs of floats.

    An Argmax of -x or, for integers, of -1 - x, which cannot overflow.
    """
    return g.Argmax(
        g.ElementWiseNeg(node.x) if node.x.dtype.is_float else g.ElementWiseSubtract(-1, node.x), **node.params
    )


@workaround(ops.ReduceProd, lambda node: 0 not in node.x.shape and not node.x.quantization)
def product_by_halves(g: Builder, node: ops.ReduceProd) -> Any:
    """There is no ReduceProd.

    Each axis's halves are multiplied until one element is left.
    """
    return _by_halves(g, node, g.ElementWiseMultiply, 1)


@workaround(ops.Reduction, lambda node: node.x.rank > 4 and len(node.axes) > 1 and not can_merge_axes(node))
def reduced_axes_together(g: Builder, node: ops.Reduction) -> Any:
    """A reduction of every other axis is refused or wrong above rank 4.

    The reduced axes are moved last, and merged.
    """
    kept = [axis for axis in range(node.x.rank) if axis not in node.axes]
    rows = g.Reshape(g.Transpose(node.x, perm=[*kept, *node.axes]), shape=(node.out.size, -1))
    return g.Reshape(g.like(node, rows, axes=[1]), shape=node.out.shape)


@workaround(
    (ops.ReduceMax, ops.ReduceMin, ops.ReduceSum, ops.ReduceMean),
    lambda node: is_quantized(node) and any(node.x.shape[axis] == 1 for axis in node.axes),
)
def without_unit_axes(g: Builder, node: ops.Reduction) -> Any:
    """A fixed-point reduction is wrong if one of its axes has a size of 1.

    The other axes alone are reduced, in a tensor without axes of 1.
    """
    kept = [axis for axis, size in enumerate(node.x.shape) if size != 1]
    axes = [kept.index(axis) for axis in node.axes if axis in kept]
    x = g.Reshape(node.x, shape=[node.x.shape[axis] for axis in kept] or [1])
    y = g.like(node, x, axes=axes) if axes else converted(g, x, node.out)
    return g.Reshape(y, shape=node.out.shape)
