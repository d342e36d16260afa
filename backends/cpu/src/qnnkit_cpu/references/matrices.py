"""Matrix products, and other sums of products along the last axis."""

import math

import numpy as np

from qnnkit import Array, TensorType, ops, reference


@reference(ops.MatMul)
def mat_mul(a: Array, b: Array, bias: Array | None, transpose_in0: bool, transpose_in1: bool) -> Array:
    y = (a.swapaxes(-1, -2) if transpose_in0 else a) @ (b.swapaxes(-1, -2) if transpose_in1 else b)
    return y if bias is None else y + bias


@reference(ops.FullyConnected)
def fully_connected(x: Array, weights: Array, bias: Array | None, *, out: TensorType) -> Array:
    y = x.reshape(math.prod(out.shape[:-1]), weights.shape[1]) @ weights.T
    return (y if bias is None else y + bias).reshape(out.shape)


@reference(ops.HadamardTransform)
def hadamard_transform(x: Array, scale: float) -> Array:
    y, length = x, x.shape[-1]
    for _ in range(length.bit_length() - 1):
        y = np.concatenate([y[..., ::2] + y[..., 1::2], y[..., ::2] - y[..., 1::2]], -1)
    return y * scale / math.sqrt(length)


@reference(ops.Correlation1D)
def correlation(a: Array, b: Array, displacement: int, shift: int, *, out: TensorType) -> Array:
    y, (width, channels) = np.zeros(out.shape), a.shape[2:]
    for column, move in np.ndindex(width, 2 * displacement + 1):
        if 0 <= (other := column + move - displacement + shift) < width:
            y[:, :, column, move] = (a[:, :, column] * b[:, :, other]).sum(-1) / channels
    return y
