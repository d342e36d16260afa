"""Workarounds for convolutions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qnnkit import Array, Builder, Tensor, ops
from qnnkit.extend import slice_along
from qnnkit_qualcomm.known_bugs import is_padded
from qnnkit_qualcomm.workarounds.helpers import encoding, filled, is_float
from qnnkit_qualcomm.workarounds.table import workaround


@workaround(ops.DepthWiseConv2d, lambda node: node.out.shape[-1] != node.x.shape[-1])
def multiplier_as_repeated_channels(g: Builder, node: ops.DepthWiseConv2d) -> Any:
    """A depthwise convolution with a depth multiplier is wrong at many strides and dilations.

    Each input channel is repeated first.
    """
    channels = int(node.x.shape[-1])
    sources = np.arange(channels, dtype=np.int32).repeat(int(node.out.shape[-1]) // channels)
    return g.like(node, g.Gather(node.x, sources, axis=3), *node.inputs[1:])


def _filter_like(g: Builder, taps: Tensor, stored: Array) -> Tensor:
    """Other stored values, in a filter's type and encoding."""
    return g.constant(stored, taps.dtype, name=taps.name, quantization=taps.quantization)


def _stored_zero(taps: Tensor) -> Array | int:
    """What stands for zero in each of a filter's channels."""
    return -np.reshape(scales.offset, scales.shape(taps.rank)) if (scales := taps.quantization) else 0


def _is_one_constant_tap(node: ops.DepthWiseConv2d) -> bool:
    is_one_tap = node.filter.shape == (1, 1, 1, node.x.shape[-1])
    return is_one_tap and not is_float(node) and node.filter.data is not None


@workaround(ops.DepthWiseConv2d, _is_one_constant_tap)
def one_tap_among_zeros(g: Builder, node: ops.DepthWiseConv2d) -> Any:
    """A fixed-point depthwise filter of one tap is wrong.

    A 3×3 filter around it, and one more pixel of padding; for one pixel, a diagonal matrix.
    """
    taps, zero = node.filter, _stored_zero(node.filter)
    assert taps.data is not None
    if node.out.shape[1:3] == (1, 1):
        diagonal = np.where(np.eye(taps.data.size, dtype=bool), taps.data, zero).astype(taps.data.dtype)
        return g.Conv2d(node.x, _filter_like(g, taps, diagonal), node.bias, **node.params, **encoding(node.out))
    centred = np.full((3, 3, *taps.data.shape[2:]), zero, taps.data.dtype)
    centred[1, 1] = taps.data[0, 0]
    pads = [(before + 1, after + 1) for before, after in node.pad_amount]
    return g.like(node, node.x, _filter_like(g, taps, centred), node.bias, pad_amount=pads, dilation=(1, 1))


def _strides_unsoundly(node: ops.Conv2d | ops.DepthWiseConv2d) -> bool:
    _, _, width, channels = node.x.shape
    if isinstance(node, ops.DepthWiseConv2d) and max(node.stride) > 2 and channels == 1:
        return True
    if isinstance(node, ops.DepthWiseConv2d) and max(node.stride) > 1 and node.filter.shape[:2] == (1, 1):
        return True
    return is_float(node) and ((channels == 4 and node.stride == (2, 2)) or (width == 1 and node.stride[1] > 1))


@workaround((ops.Conv2d, ops.DepthWiseConv2d), _strides_unsoundly)
def stride_by_slicing(g: Builder, node: ops.Conv2d) -> Any:
    """Some strides are wrong: 2 with four channels, 3 with one, any across a width of 1 or with one tap.

    A stride of 1, then a slice.
    """
    dense = g.like(node, *node.inputs, stride=(1, 1))
    ranges = [(0, size, step) for size, step in zip(dense.shape, (1, *node.stride, 1), strict=True)]
    return g.StridedSlice(dense, ranges=ranges, **encoding(node.out))


def _is_shorter_than_its_dilation(node: ops.Conv2d) -> bool:
    is_short = any(int(length) < dilation for length, dilation in zip(node.out.shape[1:3], node.dilation, strict=True))
    return is_short and (any(map(any, node.pad_amount)) or is_padded(node.x))


@workaround((ops.Conv2d, ops.DepthWiseConv2d), _is_shorter_than_its_dilation)
def dilation_in_the_filter(g: Builder, node: ops.Conv2d) -> Any:
    """A padded convolution gives zeros if its output is shorter than its dilation.

    A filter with zeros between its taps.
    """
    return g.like(node, node.x, _spread(g, node.filter, node.dilation), node.bias, dilation=(1,) * len(node.dilation))


def _spread(g: Builder, taps: Tensor, dilation: Sequence[int]) -> Any:
    spans = [(int(size) - 1) * step + 1 for size, step in zip(taps.shape, dilation, strict=False)]
    if taps.data is None:
        for axis, (span, step) in enumerate(zip(spans, dilation, strict=True)):
            places = np.arange(span, dtype=np.int32)
            padded = g.Concat(taps, filled(g, taps, axis, 1, 0), axis=axis)
            taps = g.Gather(padded, np.where(places % step, int(taps.shape[axis]), places // step), axis=axis)
        return taps
    spread = np.full((*spans, *taps.data.shape[-2:]), _stored_zero(taps), taps.data.dtype)
    spread[tuple(slice(None, None, step) for step in dilation)] = taps.data
    return _filter_like(g, taps, spread)


@workaround(ops.Conv3d, lambda node: node.dilation != (1, 1, 1))
def dilation_in_a_volume(g: Builder, node: ops.Conv3d) -> Any:
    """Most dilations of a 3-d convolution are refused.

    A filter with zeros between its taps.
    """
    return dilation_in_the_filter(g, node)


@workaround(ops.TransposeConv2d, lambda node: any(node.output_padding))
def output_padding_as_input(g: Builder, node: ops.TransposeConv2d) -> Any:
    """TransposeConv2d misplaces the rows of its `output_padding`.

    Further input rows, of zeros, which yield them too.
    """
    zeros, crops = [], []
    for extra, stride, (before, after) in zip(node.output_padding, node.stride, node.pad_amount, strict=True):
        rows = max(0, -((after - extra) // stride))
        zeros.append((0, rows))
        crops.append((before, after + rows * stride - extra))
    x = g.Pad(node.x, pad_amount=((0, 0), *zeros, (0, 0))) if any(map(any, zeros)) else node.x
    return g.like(node, x, *node.inputs[1:], pad_amount=crops, output_padding=(0, 0))


def _has_one_unsound_window(node: ops.Conv2d) -> bool:
    is_inside = all(window.before < window.size for window in node.windows)
    is_unsound = any(map(any, node.pad_amount)) or (_is_product(node) and node.x.shape[1:3] != (1, 1))
    return node.out.shape[1:3] == (1, 1) == node.dilation and is_unsound and is_inside


def _is_product(node: ops.Conv2d | ops.DepthWiseConv2d) -> bool:
    return node.groups == 1 and (is_float(node) or not isinstance(node, ops.DepthWiseConv2d))


@workaround((ops.Conv2d, ops.DepthWiseConv2d), _has_one_unsound_window)
def only_window_cropped(g: Builder, node: ops.Conv2d) -> Any:
    """A convolution whose output is one pixel can ignore its padding, or misread a transposed input.

    The part of the filter that meets the input. Without groups, as one tap or, in floats, as a MatMul.
    """
    x, taps = node.x, node.filter
    for axis, window in enumerate(node.windows):
        first = int(window.before)
        count = min(int(x.shape[axis + 1]), int(window.size) - first)
        x = slice_along(g, x, axis + 1, 0, count)
        if taps.data is None:
            taps = slice_along(g, taps, axis, first, first + count)
        else:
            taps = _filter_like(g, taps, taps.data.take(range(first, first + count), axis))
    if _is_product(node) and is_float(node):
        rows, matrix = g.Reshape(x, shape=(x.shape[0], -1)), g.Reshape(taps, shape=(-1, taps.shape[-1]))
        return g.Reshape(g.MatMul(rows, matrix, node.bias), shape=node.out.shape)
    if _is_product(node):
        x, shape = g.Reshape(x, shape=(x.shape[0], 1, 1, -1)), (1, 1, -1, int(taps.shape[-1]))
        taps = g.Reshape(taps, shape=shape) if taps.data is None else _filter_like(g, taps, taps.data.reshape(shape))
    return g.like(node, x, taps, node.bias, stride=(1, 1), pad_amount=((0, 0), (0, 0)))
