"""Rounds a layer's weights for the inputs that it saw, and corrects its bias."""

from typing import NamedTuple

import numpy as np

from qnnkit import Array
from qnnkit_accuracy.api import attribute
from qnnkit_quantize.encodings.tables import QuantizedConstant
from qnnkit_quantize.graph.layers import Layer
from qnnkit_quantize.graph.outline import Outline
from qnnkit_quantize.methods import Moments, round_weights

BIAS_STEPS = 2**30
"""A bias stays within these, which leaves its 32 bits room for the sums."""


class RoundedLayer(NamedTuple):
    weights: QuantizedConstant
    bias: Array | None


def round_layer(
    layer: Layer, outline: Outline, moments: Moments | None, bits: int, block_size: int, finest_input: float
) -> RoundedLayer:
    """`finest_input` is the smallest scale that its input may have, with which its bias must still fit."""
    node, axis = layer.node, layer.weight_axis
    assert axis is not None
    weights = np.moveaxis(outline.constants[node.inputs[1]], axis, 0)
    bias = outline.constants[node.inputs[2]].astype(np.float64) if any(node.inputs[2:]) else None
    groups = attribute(node, "group", 1)
    matrices = weights.reshape(groups, len(weights) // groups, -1)
    if bits != 4 or weights.ndim != 2 or matrices.shape[-1] % (block_size or 1) or matrices.shape[-1] == block_size:
        block_size = 0
    covariance = moments.covariance(centred=bias is not None) if moments and bits < 16 else None
    smallest = 0 if bias is None else np.abs(bias).reshape(groups, -1) / (finest_input * BIAS_STEPS)
    rounded = round_weights(matrices, bits, covariance, block_size=block_size, smallest_scales=smallest)
    if bias is not None and moments:
        bias += np.einsum("goi,gi->go", matrices - rounded.dequantize(), moments.mean.reshape(groups, -1)).reshape(-1)
    integers = np.ascontiguousarray(np.moveaxis(rounded.integers.reshape(weights.shape), 0, axis))
    scales = rounded.scales.reshape(-1)
    if rounded.block_scales is None:
        return RoundedLayer(
            QuantizedConstant(integers, bits, scales, np.zeros_like(scales, integers.dtype), axis), bias
        )
    factors = np.ascontiguousarray(np.moveaxis(rounded.block_scales[0], 0, axis))
    zeros = np.zeros_like(factors, integers.dtype)
    return RoundedLayer(QuantizedConstant(integers, bits, scales, zeros, 1 - axis, block_size, factors), bias)
