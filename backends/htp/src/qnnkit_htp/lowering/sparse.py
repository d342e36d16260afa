"""The ops on a sparse tensor's entries. Equal indices are found by sorting, so cost follows the number of entries."""

from typing import Any, NamedTuple

from qnnkit import Builder, DType, Tensor, TensorType, ops, sizes
from qnnkit.extend import slice_along
from qnnkit.sizes import Expr, Shape
from qnnkit_htp.ir.primitives import along, dense, elementwise, primitive, reshaped, value
from qnnkit_htp.ir.sparse_ops import CoalesceEntries, ConvolveEntries, IsFirstEntry
from qnnkit_htp.ir.terms import REAL, Term, constant, minimum, position, select
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.lowering.indexing import (
    INDEX,
    best_positions,
    coordinates,
    running_sums,
    scattered,
    take_along,
    true_positions,
)

_NO_SITE = 1 << 62
"""A key that sorts after every real one."""


class _Sorted(NamedTuple):
    """A list of keys in rising order."""

    order: Tensor
    keys: Tensor
    is_new: Term
    runs: Tensor
    """For each key, in the list's own order: how many distinct keys are smaller."""


def _sorted(g: Builder, keys: Tensor) -> _Sorted:
    count, at = keys.size, position(keys.shape, 0)
    order = best_positions(g, keys, count, largest=False)
    rising = take_along(g, keys, 0, value(order), count)
    is_new = at.equals(0) | ~value(rising).equals(value(take_along(g, rising, 0, at - 1, count)))
    runs = elementwise(g, value(running_sums(g, elementwise(g, is_new, keys.type))) - 1, keys.type)
    return _Sorted(order, rising, is_new, scattered(g, keys, (1, count, 1), order, runs, "REPLACE"))


def _firsts(g: Builder, keys: Tensor) -> Tensor:
    """For each key, the position of the first that equals it."""
    count, runs = keys.size, _sorted(g, keys).runs
    beyond, own = (elementwise(g, term, keys.type) for term in (constant(count, INDEX), position(keys.shape, 0)))
    return take_along(g, scattered(g, beyond, (1, count, 1), runs, own, "MIN"), 0, value(runs), count)


def _coordinate(g: Builder, indices: Tensor, axis: int) -> Term:
    return value(slice_along(g, indices, 1, axis, axis + 1))


def _keys(g: Builder, indices: Tensor, shape: Shape) -> Tensor:
    """Each index as one number: its offset in the dense tensor."""
    count, axes = indices.shape
    keys = constant(0, INDEX)
    for axis in range(int(axes)):
        keys = value(elementwise(g, keys * shape[axis] + _coordinate(g, indices, axis), INDEX, (count, 1)))
    return reshaped(g, elementwise(g, keys, INDEX, (count, 1)), (count,))


@lowers(CoalesceEntries, widen=False)
def coalesce(g: Builder, node: CoalesceEntries) -> list[Tensor]:
    count, axes = node.indices.shape
    parameters = (count if node.capacity is None else node.capacity, *node.shape[: int(axes)])
    indices = primitive(g, "check_sparse", [dense(node.indices)], node.out.type, parameters=parameters)
    zeros = elementwise(g, constant(0, node.values.dtype), node.values.type)
    firsts = _firsts(g, _keys(g, indices, node.shape))
    return [indices, scattered(g, zeros, along(zeros.shape, 0), firsts, node.values, "SUM")]


@lowers(IsFirstEntry)
def is_first(g: Builder, node: IsFirstEntry) -> Tensor:
    firsts = _firsts(g, _keys(g, node.indices, node.shape))
    return elementwise(g, value(firsts).equals(position(firsts.shape, 0)), node.out.type)


@lowers(ConvolveEntries)
def convolve(g: Builder, node: ConvolveEntries) -> list[Tensor]:
    """Each entry times each tap is added to the row of the site where they meet. One more row takes the rest."""
    count, width, targets = node.count, node.filter.shape[-1], _targets(g, node)
    start = value(node.bias) if node.bias else constant(0)
    if node.keeps_sites:
        indices = node.indices
        firsts = _firsts(g, g.Concat(_keys(g, indices, node.sites), targets))
        rows = slice_along(g, firsts, 0, count, count + targets.size)
        own = take_along(g, g.Pad(firsts, pad_amount=[(0, 1)]), 0, position((count + 1,), 0), count + 1)
        start = select(value(own, (count + 1, 1)).equals(position((count + 1, 1), 0)), start, 0.0)
    else:
        assert isinstance(count, Expr)
        _, keys, is_new, rows = _sorted(g, targets)
        heads = true_positions(g, elementwise(g, is_new & (value(keys) < _NO_SITE), DType.BOOL, keys.shape), count)
        indices = coordinates(g, take_along(g, keys, 0, value(heads), count), node.sites)
    rows = elementwise(g, minimum(value(rows), count), rows.type)
    sums = elementwise(g, start, TensorType((count + 1, width), REAL))
    sums = scattered(g, sums, (1, count + 1, width), rows, _products(g, node), "SUM")
    return [indices, slice_along(g, sums, 0, 0, count)]


def _targets(g: Builder, node: ConvolveEntries) -> Tensor:
    """For each entry and each tap, the key of the site where they meet."""
    windows = [ops.Window._make(each) for each in node.windows]
    count, taps = node.indices.shape[0], sizes.product(window.size for window in windows)
    keys, pairs = _coordinate(g, node.indices, 0), TensorType((count, taps), INDEX)
    for axis, window in enumerate(windows, 1):
        tap = position(pairs.shape, 1) / sizes.product(later.size for later in windows[axis:]) % window.size
        distance = _coordinate(g, node.indices, axis) + window.before - tap * window.dilation
        site, length = distance / window.stride, node.sites[axis]
        meets = (keys < _NO_SITE) & (distance >= 0) & (distance % window.stride).equals(0) & (site < length)
        targets = elementwise(g, select(meets, keys * length + site, _NO_SITE), pairs)
        keys = value(targets)
    return reshaped(g, targets, (targets.size,))


def _products(g: Builder, node: ConvolveEntries) -> Any:
    """[entries, taps, groups, channels of a group]."""
    *window, depth, width = node.filter.shape
    count, taps, groups = node.values.shape[0], sizes.product(window), node.groups
    left = g.Transpose(g.Reshape(node.values, shape=(count, groups, depth)), perm=(1, 0, 2))
    right = g.Transpose(g.Reshape(node.filter, shape=(taps, depth, groups, width // groups)), perm=(2, 1, 0, 3))
    products = g.MatMul(left, g.Reshape(right, shape=(groups, depth, taps * (width // groups))))
    return g.Transpose(g.Reshape(products, shape=(groups, count, taps, width // groups)), perm=(1, 2, 0, 3))
