"""Workarounds for pools."""

import functools
import math
from typing import Any

import numpy as np

from qnnkit import Array, Builder, DType, Quantization, ops
from qnnkit_qualcomm.known_bugs import averages_unsoundly
from qnnkit_qualcomm.workarounds.helpers import converted, encoding, is_float, is_quantized
from qnnkit_qualcomm.workarounds.table import workaround


def _pads_an_even_window(node: ops.PoolMax2d) -> bool:
    return is_float(node) and any(size % 2 == 0 for size in node.filter_size) and any(pad for pad, _ in node.pad_amount)


@workaround(ops.PoolMax2d, _pads_an_even_window)
def maximum_of_padded_input(g: Builder, node: ops.PoolMax2d) -> Any:
    """A float PoolMax2d with an even window is wrong where it pads.

    The input's edges are repeated first.
    """
    x = g.Pad(node.x, pad_amount=((0, 0), *node.pad_amount, (0, 0)), scheme=ops.PadScheme.EDGE)
    return g.like(node, x, pad_amount=((0, 0), (0, 0)))


def _can_convolve(node: ops.PoolAvg2d) -> bool:
    return is_float(node) or (is_quantized(node) and bool((_shares(node) == 1).all()))


@workaround(ops.PoolAvg2d, lambda node: averages_unsoundly(node) and _can_convolve(node))
def average_by_convolving(g: Builder, node: ops.PoolAvg2d) -> Any:
    """An average that pads, follows a Pad or rounds its size up gives zeros, miscounts the border, or crashes.

    A depthwise convolution, and a factor for the border.
    """
    shape, weight = (*node.filter_size, 1, int(node.x.shape[-1])), 1 / math.prod(node.filter_size)
    if is_float(node):
        box = g.constant(np.full(shape, weight), node.x.dtype)
    else:
        box = g.constant(np.full(shape, 127, np.int8), DType.SFIXED8, quantization=Quantization(weight / 127))
    y = g.DepthWiseConv2d(node.x, box, stride=node.stride, pad_amount=_reached(node), **encoding(node.out))
    if ((shares := _shares(node)) == 1).all():
        return y
    return g.ElementWiseMultiply(y, g.constant(1 / np.where(shares, shares, 1)[None, :, :, None], y.dtype))


def _reached(node: ops.PoolAvg2d) -> list[tuple[int, int]]:
    """The padding, with the overhang of the last window."""
    axes = zip(node.x.shape[1:3], node.out.shape[1:3], node.windows, strict=True)
    return [
        (
            int(window.before),
            max(int(window.after), int((count - 1) * window.stride + window.size - length - window.before)),
        )
        for length, count, window in axes
    ]


def _shares(node: ops.PoolAvg2d) -> Array:
    """How much of each window counts."""
    shares = []
    for length, window, (_, reach) in zip(node.x.shape[1:3], node.windows, _reached(node), strict=True):
        counted = np.pad(
            np.ones(int(length)), (int(window.before), int(window.after)), constant_values=node.count_pad_for_edges
        )
        sums = np.convolve(np.pad(counted, (0, reach - int(window.after))), np.ones(int(window.size)), "valid")
        shares.append(sums[:: window.stride] / int(window.size))
    return np.outer(*shares)


@workaround((ops.PoolMax3d, ops.PoolAvg3d))
def volume_pooled_twice(g: Builder, node: ops.PoolMax3d | ops.PoolAvg3d) -> Any:
    """There is no PoolMax3d, and PoolAvg3d is wrong over large windows and some padded ones.

    A 2-d pool of each slice, and one across the slices.
    """
    batch, depth, *image = node.x.shape
    sizes, strides, pads = node.filter_size, node.stride, node.pad_amount
    flat = g.PoolMax2d if isinstance(node, ops.PoolMax3d) else g.PoolAvg2d
    pool = functools.partial(flat, **node.params, **encoding(node.x))
    y = pool(g.Reshape(node.x, shape=(-1, *image)), filter_size=sizes[1:], stride=strides[1:], pad_amount=pads[1:])
    y = g.Reshape(y, shape=(batch, depth, -1, image[-1]))
    y = pool(y, filter_size=(sizes[0], 1), stride=(strides[0], 1), pad_amount=(pads[0], (0, 0)))
    return converted(g, g.Reshape(y, shape=node.out.shape), node.out)
