"""Ops that lay out the patches under a window: strided reads of a padded image, or a scatter into one."""

from collections.abc import Sequence
from typing import Any

from qnnkit import Builder, Tensor, ops
from qnnkit.extend import Window, positions
from qnnkit.sizes import Shape
from qnnkit_htp.ir.primitives import elementwise, moved, reshaped
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import Read, constant
from qnnkit_htp.lowering.declaration import lowers
from qnnkit_htp.lowering.indexing import INDEX, offsets, scattered
from qnnkit_htp.lowering.reductions import folded

_COLUMNS = (0, 5, 3, 4, 1, 2)
"""The order of a 2-d image's patches' axes in Im2Col's output."""


def _patches(padded: Shape, windows: Sequence[Window], counts: Shape) -> Access:
    """A padded image as (batch, *positions, *taps, channels)."""
    batch, *spatial, channel = Access.dense(padded).strides
    steps = [stride * window.stride for stride, window in zip(spatial, windows, strict=True)]
    taps = [stride * window.dilation for stride, window in zip(spatial, windows, strict=True)]
    shape = (padded[0], *counts, *(window.size for window in windows), padded[-1])
    return Access(shape, (batch, *steps, *taps, channel))


def _padded(g: Builder, x: Tensor, windows: Sequence[Window], fill: int = 0) -> Any:
    pads = [(0, 0), *((window.before, window.after) for window in windows), (0, 0)]
    return g.Pad(x, pad_amount=pads, pad_constant_value=fill)


@lowers(ops.ExtractPatches)
def extract_patches(g: Builder, node: ops.ExtractPatches) -> Tensor:
    x = _padded(g, node.x, node.windows)
    return moved(g, Read(x, _patches(x.shape, node.windows, node.out.shape[1:3])), node.out.type)


@lowers(ops.Im2Col)
def image_to_columns(g: Builder, node: ops.Im2Col) -> Tensor:
    x, counts = _padded(g, node.x, node.windows), positions(node, node.x.shape[1:3], node.windows)
    return moved(g, Read(x, _patches(x.shape, node.windows, counts).permuted(_COLUMNS)), node.out.type)


@lowers(ops.Col2Im, widen=False)
def columns_to_image(g: Builder, node: ops.Col2Im) -> Any:
    pads = [(0, 0), *node.pad_amount, (0, 0)]
    padded = tuple(before + size + after for size, (before, after) in zip(node.shape, pads, strict=True))
    columns = _patches(padded, node.windows, positions(node, node.shape[1:3], node.windows)).permuted(_COLUMNS)
    zeros = elementwise(g, constant(0, node.x.dtype), node.x.type.with_shape(padded))
    sums = scattered(g, zeros, (1, zeros.size, 1), elementwise(g, offsets(columns), INDEX), node.x, "SUM")
    return g.StridedSlice(sums, ranges=[(a, size - b, 1) for size, (a, b) in zip(padded, pads, strict=True)])


@lowers(ops.Pool, accepts=lambda node: node.x.dtype.is_integer and node.x.dtype.bits > 16)
def wide_integer_pool(g: Builder, node: ops.Pool) -> Tensor:
    """The window primitive works in float32, which does not hold these."""
    windows = [window._replace(after=window.after + window.stride - 1) for window in node.windows]
    x = _padded(g, node.x, windows, node.x.dtype.limits[0])
    patches = _patches(x.shape, windows, node.out.shape[1:-1])
    taps = range(len(windows) + 1, 2 * len(windows) + 1)
    return reshaped(
        g, folded(g, moved(g, Read(x, patches), x.type.with_shape(patches.shape)), taps, "MAX"), node.out.shape
    )
