"""Transposed convolution as a plain one, so that no zeros are put between the input's pixels and multiplied.

Along an axis of stride s, output s * q + r is the sum over j of x[q - j] * filter[s * j + r]. So each phase r is
a plain convolution. One convolution computes them all, as more channels, which are then spread along the axis.
"""

from collections.abc import Sequence
from typing import Any

from qnnkit import Builder, Size, Tensor, ops, sizes
from qnnkit.extend import Window, slice_along
from qnnkit_htp.ir.primitives import along, elementwise, value
from qnnkit_htp.ir.terms import REAL
from qnnkit_htp.lowering.declaration import lowers


@lowers(ops.TransposeConvolution, accepts=lambda node: node.spatial_rank > 1, widen=False)
def transposed_convolution(g: Builder, node: ops.TransposeConvolution) -> Tensor:
    windows, groups = node.windows, node.groups
    *taps, depth, width = node.filter.shape
    by_group = g.Reshape(node.filter, shape=(sizes.product(taps), groups, depth // groups, width))
    weights = g.Reshape(g.Transpose(by_group, perm=(0, 2, 1, 3)), shape=(*taps, depth // groups, groups, width))
    weights = split_phases(g, weights, windows)
    weights = g.Reshape(weights, shape=(*weights.shape[:-2], groups * weights.shape[-1]))
    result = value(by_phases(g, node, g.Cast(node.x, dtype=REAL), g.Cast(weights, dtype=REAL)), node.out.shape)
    return elementwise(g, result + value(node.bias) if node.bias else result, node.out.type)


def split_phases(g: Builder, weights: Tensor, windows: Sequence[Window]) -> Tensor:
    """Filters [*taps, channels, groups, outputs] as those of the plain convolution, with phases × outputs."""
    for axis in reversed(range(len(windows))):
        weights = _split_phases(g, weights, axis, windows[axis])
    return weights


def by_phases(g: Builder, node: ops.TransposeConvolution, x: Tensor, weights: Tensor, *bias: Tensor, **out: Any) -> Any:
    """The plain convolution with split phases, spread out as [batch, *spatial, groups, outputs]."""
    windows, groups = node.windows, node.groups
    paddings = zip(node.per_axis("output_padding"), windows, weights.shape[:-2], strict=True)
    pads = [(taps - 1, taps - 1 + sizes.ceil_divide(extra, window.stride)) for extra, window, taps in paddings]
    y = g.op(ops.Conv2d if len(windows) == 2 else ops.Conv3d, x, weights, *bias, pad_amount=pads, group=groups, **out)
    y = g.Reshape(y, shape=(*y.shape[:-1], groups, y.shape[-1] // groups))
    for axis, window in enumerate(windows, 1):
        spread = _spread_phases(g, y, axis, window.stride)
        y = slice_along(g, spread, axis, window.before, window.before + node.out.shape[axis])
    return y


def _split_phases(g: Builder, weights: Tensor, axis: int, window: Window) -> Any:
    """Reverse the taps along an axis, and move their phases to the front of the last axis."""
    outer, size, inner = along(weights.shape, axis)
    count, width = sizes.ceil_divide(window.span, window.stride), weights.shape[-1]
    dilated = _extended(g, g.Reshape(weights, shape=(outer * size, 1, inner)), window.dilation)
    taps = slice_along(g, g.Reshape(dilated, shape=(outer, size * window.dilation, inner)), 1, 0, window.span)
    middle = sizes.product(weights.shape[axis + 1 : -1])
    phased = g.Reshape(_extended(g, taps, count * window.stride), shape=(outer, count, window.stride, middle, width))
    phased = g.Transpose(slice_along(g, phased, 1, count - 1, -1, -1), perm=(0, 1, 3, 2, 4))
    return g.Reshape(phased, shape=(*weights.shape[:axis], count, *weights.shape[axis + 1 : -1], window.stride * width))


def _extended(g: Builder, x: Tensor, length: Size) -> Any:
    """x with zeros after it along its middle axis."""
    return g.Pad(x, pad_amount=[(0, 0), (0, length - x.shape[1]), (0, 0)])


def _spread_phases(g: Builder, y: Tensor, axis: int, stride: int) -> Any:
    """Move the phases at the front of the last axis between the positions along an axis."""
    outer, middle, width = sizes.product(y.shape[: axis + 1]), y.shape[axis + 1 : -1], y.shape[-1] // stride
    spread = g.Transpose(g.Reshape(y, shape=(outer, sizes.product(middle), stride, width)), perm=(0, 2, 1, 3))
    return g.Reshape(spread, shape=(*y.shape[:axis], y.shape[axis] * stride, *middle, width))
