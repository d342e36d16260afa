"""Workarounds for Softmax and the norms."""

import math
from typing import Any

import numpy as np

from qnnkit import Builder, DType, Quantization, Tensor, ops, sizes
from qnnkit.passes import along_last_axis
from qnnkit_qualcomm.known_bugs import span
from qnnkit_qualcomm.workarounds.helpers import encoding, is_float, is_quantized, widened
from qnnkit_qualcomm.workarounds.table import workaround

_FINEST_LOGITS = 2.0**-16


@workaround((ops.Softmax, ops.LogSoftmax), lambda node: node.axis != node.x.rank - 1)
def softmax_along_last_axis(g: Builder, node: ops.Softmax) -> Any:
    """Softmax is refused along any axis but the last.

    Transposes around it.
    """
    return along_last_axis(g, node.x, (node.axis,), lambda x: g.like(node, x, axis=-1))


@workaround(ops.Softmax, is_float, once=True)
def softmax_of_differences(g: Builder, node: ops.Softmax) -> Any:
    """A float Softmax rounds its scaled input, which costs 9% for logits near 300.

    The row's maximum is subtracted first.
    """
    return g.like(node, g.ElementWiseSubtract(node.x, g.ReduceMax(node.x, axes=[node.axis], keep_dims=True)))


@workaround(ops.Softmax, lambda node: is_quantized(node) and node.x.dtype.bits == node.out.dtype.bits == 8)
def softmax_in_16_bits(g: Builder, node: ops.Softmax) -> Any:
    """An 8-bit Softmax resolves only 1/256, whatever its output's scale, and so gives zeros for long rows.

    A 16-bit one between Converts.
    """
    wide = g.Softmax(g.Convert(node.x, **widened(node.x)), **node.params, **widened(node.out))
    return g.Convert(wide, **encoding(node.out))


@workaround(
    ops.Softmax,
    lambda node: is_quantized(node) and node.x.dtype.bits == 16 and node.x.quantization.scale[0] < _FINEST_LOGITS,
)
def softmax_of_coarser_logits(g: Builder, node: ops.Softmax) -> Any:
    """A 16-bit Softmax is wrong if its input's range is below a quarter.

    A Convert to a wider range first.
    """
    assert node.x.quantization
    lowest = node.x.dtype.limits[0]
    low = (lowest + node.x.quantization.offset[0]) * node.x.quantization.scale[0]
    coarser = Quantization(_FINEST_LOGITS, round(low / _FINEST_LOGITS) - lowest)
    return g.like(node, g.Convert(node.x, dtype=node.x.dtype, quantization=coarser))


def _reach(node: ops.LogSoftmax) -> float:
    """How far below zero a result can be."""
    return span(node.x) * abs(node.beta) + math.log(int(node.x.shape[node.axis]))


def _lacks_room(node: ops.LogSoftmax) -> bool:
    return node.x.shape[node.axis] != 1 and span(node.out) < 1.5 * _reach(node)


@workaround(ops.LogSoftmax, lambda node: is_quantized(node) and _lacks_room(node))
def log_softmax_with_room(g: Builder, node: ops.LogSoftmax) -> Any:
    """A fixed-point LogSoftmax is wrong near the end of its output's range.

    One with twice the range that it can need, and a Convert.
    """
    x = g.Convert(node.x, **widened(node.x)) if node.x.dtype.bits == 8 else node.x
    roomy = Quantization(2 * _reach(node) / 65535, -65535)
    return g.Convert(g.LogSoftmax(x, **node.params, dtype=DType.UFIXED16, quantization=roomy), **encoding(node.out))


def _is_plain_norm(node: ops.AxesNormalization) -> bool:
    weights = [node.gamma, *([node.beta] if node.beta else [])]
    fits = all(vector and vector.shape == node.x.shape[-1:] for vector in weights)
    return fits and node.axes == (node.x.rank - 1,) and not (isinstance(node, ops.RmsNorm) and node.beta)


@workaround(ops.AxesNormalization, lambda node: is_float(node) and (not _is_plain_norm(node)))
def plain_norm(g: Builder, node: ops.AxesNormalization) -> Any:
    """LayerNorm and RmsNorm need a gamma and the last axis, and RmsNorm ignores its beta.

    The axes moved last and merged, then a Multiply and an Add.
    """

    def normalize(x: Tensor) -> Any:
        return g.like(node, x, g.constant(np.ones(int(x.shape[-1])), x.dtype), axes=(-1,))

    return node.scaled(g, along_last_axis(g, node.x, node.axes, normalize))


def _loses_rows(node: ops.RmsNorm) -> bool:
    return _is_plain_norm(node) and (node.x.rank > 3 or (node.x.rank == 3 and int(node.x.shape[-1]) < 48))


@workaround(ops.RmsNorm, _loses_rows)
def rows_as_a_matrix(g: Builder, node: ops.RmsNorm) -> Any:
    """RmsNorm loses some rows: any above rank 3, and short ones at rank 3.

    A matrix of rows.
    """
    rows = g.Reshape(node.x, shape=(-1, node.x.shape[-1]))
    return g.Reshape(g.like(node, rows, node.gamma, axes=(-1,)), shape=node.x.shape)


@workaround((ops.InstanceNorm, ops.GroupNorm), lambda node: is_float(node) and (not (node.gamma and node.beta)))
def norm_with_both_weights(g: Builder, node: ops.Normalization) -> Any:
    """InstanceNorm and GroupNorm are refused without gamma or beta.

    Ones and zeros.
    """
    ones, zeros = (g.constant(np.full(int(node.x.shape[-1]), value), node.x.dtype) for value in (1, 0))
    return g.like(node, node.x, node.gamma or ones, node.beta or zeros)


@workaround(
    ops.InstanceNorm, lambda node: is_float(node) and (node.mode or node.region or (not node.normalize_variance))
)
def unusual_instance_norm(g: Builder, node: ops.InstanceNorm) -> Any:
    """InstanceNorm ignores or refuses its other modes and regions.

    Its decomposition.
    """
    return node.decompose(g)


@workaround(ops.GroupNorm, lambda node: node.x.rank != 4)
def group_norm_of_an_image(g: Builder, node: ops.GroupNorm) -> Any:
    """GroupNorm is refused at any rank but 4.

    Reshapes around it.
    """
    batch, *spatial, channels = node.x.shape
    image = g.Reshape(node.x, shape=(batch, 1, sizes.product(spatial), channels))
    return g.Reshape(g.like(node, image, node.gamma, node.beta), shape=node.x.shape)
