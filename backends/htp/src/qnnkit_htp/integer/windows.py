"""Depthwise and transposed convolutions, pools and means of fixed-point tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qnnkit import Array, Builder, Quantization, Tensor, ops, sizes
from qnnkit.extend import Window
from qnnkit.passes import clean_up
from qnnkit_htp.integer.requantization import (
    Requantization,
    activation,
    constant_bias,
    integer_kernel,
    is_activation,
    requantization,
)
from qnnkit_htp.integer.weights import Weights
from qnnkit_htp.ir.parameters import Geometry, Mode
from qnnkit_htp.ir.primitives import along, dense, primitive
from qnnkit_htp.lowering.conv_transpose import by_phases, split_phases
from qnnkit_htp.lowering.windows import is_depthwise, pool_mode
from qnnkit_htp.native import lib


def _window(
    g: Builder, node: Any, geometry: Geometry, mode: str, finish: Requantization | None, weights: Array | None = None
) -> Any:
    assert finish
    inputs = [dense(node.x), None if weights is None else g.constant(weights), finish.scales(g)]
    parameters = geometry, Mode("WINDOW", mode), activation(node.x).zero, finish.parameters
    return primitive(g, "qwindow", inputs, node.out.type, parameters=parameters)


def _depthwise_weights(node: ops.Convolution) -> Array:
    """int16 [taps, channels], less their zero points."""
    assert node.filter.data is not None and node.filter.quantization
    centred = node.filter.data + np.array(node.filter.quantization.offset, np.int16)
    return np.asarray(centred.reshape(-1, centred.shape[-1]))


def _depthwise_requantization(node: ops.Convolution) -> Requantization | None:
    weights, bias = Weights.of(node), constant_bias(node.bias)
    if not (is_depthwise(node) and is_activation(node.x, node.out) and weights and not weights.blocks):
        return None
    if bias is None or node.filter.data is None or weights.k > lib.QK_MAX_INTEGER_TAPS:
        return None
    assert node.filter.quantization
    x, centred = activation(node.x), _depthwise_weights(node)
    scale = x.scale * np.array(node.filter.quantization.scale)
    # The kernel sums the stored values, so their zero point is part of the bias.
    bound = np.abs(centred).sum(0) * max(x.highest, -x.lowest)
    return requantization(scale, bias - x.zero * centred.sum(0) * scale, bound, node.out)


@integer_kernel(ops.Convolution, _depthwise_requantization)
def integer_depthwise_convolution(g: Builder, node: ops.Convolution) -> Any:
    geometry = Geometry.of(node.x.shape, node.out.shape, node.windows)
    return _window(g, node, geometry, "WEIGHTED", _depthwise_requantization(node), _depthwise_weights(node))


def _mean_requantization(node: Any, taps: int, *, partial: bool) -> Requantization | None:
    if not is_activation(node.x, node.out) or not 0 < taps <= lib.QK_MAX_INTEGER_WINDOW:
        return None
    x = activation(node.x)
    return requantization(x.scale / taps, 0, taps * x.reach, node.out, headroom=taps if partial else 1)


def _pool_requantization(node: ops.Pool) -> Requantization | None:
    taps = math.prod(int(window.size) for window in node.windows)
    if isinstance(node, ops.L2Pool2d) or not is_activation(node.x, node.out) or taps > lib.QK_MAX_INTEGER_WINDOW:
        return None
    if pool_mode(node) == "MAX":
        # A window of nothing but padding gives the lowest value of x, and should give the output's.
        may_be_empty = node.params.get("rounding_mode") or any(
            sizes.bounds(w.size - sizes.maximum(w.before, w.after))[0] < 1 for w in node.windows
        )
        if may_be_empty and activation(node.x) != activation(node.out):
            return None
        x = activation(node.x)
        return requantization(x.scale, -x.zero * x.scale, max(x.highest, -x.lowest), node.out)
    padded = any((window.before, window.after) != (0, 0) for window in node.windows)
    return _mean_requantization(node, taps, partial=padded or bool(node.params.get("rounding_mode")))


@integer_kernel(ops.Pool, _pool_requantization)
def integer_pool(g: Builder, node: ops.Pool) -> Any:
    geometry = Geometry.of(node.x.shape, node.out.shape, node.windows)
    return _window(g, node, geometry, pool_mode(node), _pool_requantization(node))


def _reduction_requantization(node: ops.ReduceMean) -> Requantization | None:
    """A mean over adjacent axes is a pool. The last axis is left to floats: it would fill one lane of a vector."""
    if not node.axes or len(set(node.axes)) != max(node.axes) - min(node.axes) + 1:
        return None
    _, length, inner = along(node.x.shape, min(node.axes), max(node.axes) + 1)
    return _mean_requantization(node, length, partial=False) if isinstance(length, int) and inner != 1 else None


@integer_kernel(ops.ReduceMean, _reduction_requantization)
def integer_mean(g: Builder, node: ops.ReduceMean) -> Any:
    outer, length, inner = along(node.x.shape, min(node.axes), max(node.axes) + 1)
    geometry = Geometry.of((outer, length, inner), (outer, 1, inner), [Window(length)])
    return _window(g, node, geometry, "MEAN", _reduction_requantization(node))


def _transposes_in_integers(node: ops.TransposeConvolution) -> bool:
    weights = Weights.of(node)
    constants = weights and not weights.blocks and node.filter.data is not None and constant_bias(node.bias) is not None
    return bool(constants and node.spatial_rank > 1 and is_activation(node.x, node.out))


def _tap_numbers(g: Builder, taps: Sequence[int], windows: Sequence[Window]) -> Array:
    """[*taps of the plain convolution, phases]: which of the filter's taps each is, counted from 1; or 0."""
    g = g.catalog.builder()
    numbers = np.arange(1, math.prod(taps) + 1, dtype=np.int32).reshape(*taps, 1, 1, 1)
    g.output("numbers", split_phases(g, g.constant(numbers), windows))
    clean_up(g.program, g.catalog.evaluate)
    return np.asarray(g.program.outputs["numbers"].data)[..., 0, 0, :]


@integer_kernel(ops.TransposeConvolution, _transposes_in_integers)
def integer_transposed_convolution(g: Builder, node: ops.TransposeConvolution) -> Tensor:
    stored, encoding, bias, groups = node.filter.data, node.filter.quantization, constant_bias(node.bias), node.groups
    assert stored is not None and encoding and bias is not None
    *taps, channels, width = stored.shape
    numbers = _tap_numbers(g, taps, node.windows)
    phases = numbers.shape[-1]
    no_tap = np.broadcast_to(-np.array(encoding.offset), (1, channels, width)).astype(stored.dtype)
    picked = np.concatenate([no_tap, stored.reshape(-1, channels, width)])[numbers]
    picked = picked.reshape(-1, phases, groups, channels // groups, width).transpose(0, 3, 2, 1, 4)

    def for_each_output(values: Any, count: int) -> Array:
        by_group = np.broadcast_to(values, count).reshape(-1, 1, width)
        return np.broadcast_to(by_group, (groups, phases, width)).ravel()

    filters = picked.reshape(*numbers.shape[:-1], channels // groups, -1)
    scale, offset = for_each_output(encoding.scale, width), for_each_output(encoding.offset, width)
    weights = g.constant(filters, node.filter.dtype, quantization=Quantization(scale, offset, filters.ndim - 1))
    biases = g.constant(for_each_output(bias, groups * width).astype(np.float32))
    y = by_phases(g, node, node.x, weights, biases, dtype=node.out.dtype, quantization=node.out.quantization)
    result: Tensor = g.Reshape(y, shape=node.out.shape)
    return result
