"""Ops that scale elements by statistics of their neighbours."""

import itertools

import numpy as np

from qnnkit import Array, ops, reference
from qnnkit.extend import Entries
from qnnkit_cpu.references.reductions import Axes, mean
from qnnkit_cpu.references.sparse import firsts


def standardized(x: Array, axes: Axes, epsilon: float, *, centre: bool = True) -> Array:
    """x over its root mean square, which is the standard deviation once x is centred."""
    x = x - mean(x, axes) if centre else x
    return x / np.sqrt(mean(x * x, axes) + epsilon)


def _affine(y: Array, gamma: Array | None, beta: Array | None) -> Array:
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


def _along(weights: Array | None, axes: Axes, rank: int) -> Array | None:
    """Weights that have the last of `axes`, laid along those axes of a tensor of this rank."""
    if weights is None or weights.ndim > len(axes):
        return weights
    own = axes[len(axes) - weights.ndim :]
    return np.expand_dims(weights, [axis for axis in range(rank) if axis not in own])


@reference(ops.LayerNorm)
def layer_norm(x: Array, gamma: Array | None, beta: Array | None, axes: Axes, epsilon: float) -> Array:
    return _affine(standardized(x, axes, epsilon), _along(gamma, axes, x.ndim), _along(beta, axes, x.ndim))


@reference(ops.RmsNorm)
def rms_norm(x: Array, gamma: Array | None, beta: Array | None, axes: Axes, epsilon: float) -> Array:
    y = standardized(x, axes, epsilon, centre=False)
    return _affine(y, _along(gamma, axes, x.ndim), _along(beta, axes, x.ndim))


@reference(ops.InstanceNorm)
def instance_norm(x: Array, gamma: Array | None, beta: Array | None, *, node: ops.InstanceNorm) -> Array:
    axes = node.reduced_axes
    if node.mode is ops.InstanceNormMode.RMS:
        return _affine(x / np.sqrt(np.square(x).sum(axes, keepdims=True) + node.epsilon), gamma, beta)
    return _affine(standardized(x, axes, node.epsilon), gamma, beta) if node.normalize_variance else x - mean(x, axes)


@reference(ops.GroupNorm)
def group_norm(x: Array, gamma: Array | None, beta: Array | None, group: int, epsilon: float) -> Array:
    axes = tuple(range(1, x.ndim))
    return _affine(
        np.concatenate([standardized(part, axes, epsilon) for part in np.split(x, group, -1)], -1), gamma, beta
    )


@reference(ops.Batchnorm)
def batchnorm(x: Array | Entries, weights: Array, bias: Array | None) -> Array | Entries:
    if not isinstance(x, Entries):
        return _affine(x, weights, bias)
    values = _affine(x.values, weights, bias)
    values[firsts(x.indices) != np.arange(len(values))] = 0
    return Entries(x.indices, values)


@reference(ops.L2Norm)
def l2_norm(x: Array, epsilon: float, *, reduced_axes: Axes) -> Array:
    return x / np.maximum(np.sqrt(np.square(x).sum(reduced_axes, keepdims=True)), epsilon)


@reference(ops.Lrn)
def lrn(x: Array, alpha: float, beta: float, bias: float, radius: int, region: ops.LrnRegion) -> Array:
    sums = np.square(x)
    for axis in (-1,) if region is ops.LrnRegion.ACROSS_CHANNEL else (1, 2):
        rows = np.moveaxis(sums, axis, 0)
        near = [rows[max(i - radius, 0) : i + radius + 1].sum(0) for i in range(len(rows))]
        sums = np.moveaxis(np.reshape(near, rows.shape), 0, axis)
    return x / (bias + alpha * sums) ** beta


@reference(ops.Softmax)
def softmax(x: Array, axis: int, beta: float) -> Array:
    powers = np.exp(_below_peak(beta * x, axis))
    return powers / powers.sum(axis, keepdims=True)


@reference(ops.LogSoftmax)
def log_softmax(x: Array, axis: int, beta: float) -> Array:
    shifted = _below_peak(beta * x, axis)
    peaks = shifted == 0  # Leaving one peak's 1 out of the sum keeps a tiny loss from rounding to zero.
    rest = np.where(peaks, 0, np.exp(shifted)).sum(axis, keepdims=True) + (peaks.sum(axis, keepdims=True) - 1)
    return shifted - np.log1p(rest)


@reference(ops.MaskedSoftmax)
def masked_softmax(x: Array, mask: Array, mode: ops.MaskMode) -> Array:
    if mode is ops.MaskMode.UNCOMPRESSED:
        return softmax(x + mask[:, None, None], -1, 1)
    y = np.zeros_like(x)
    for batch, lengths in enumerate(mask.astype(np.int64)):
        for start, end in itertools.pairwise([0, *lengths.cumsum()]):
            y[batch, :, start:end, start:end] = softmax(x[batch, :, start:end, start:end], -1, 1)
    return y


def _below_peak(x: Array, axis: int) -> Array:
    return x - x.max(axis, keepdims=True, initial=-np.inf)
