"""Moves a tensor's outliers into the weights that read it, as SmoothQuant and cross-layer equalization do."""

from collections.abc import Sequence

import numpy as np

from qnnkit import Array

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
_WIDEST_SPREAD = 32.0  # A channel that the samples hardly used may wake up on other inputs.


def smoothing_factors(
    peaks: Array,
    energies: Array,
    weights: Sequence[Array],
    activation_bits: int,
    weight_bits: int,
    *,
    least_gain: float = 1.1,
) -> Array:
    """For each channel, the factor by which to divide an activation and multiply the weights that read it.

    `peaks` and `energies` are each channel's largest magnitude and mean square. Each of `weights` has the shape
    [groups, outputs, channels in a group, taps], or [outputs, channels], and a scale for each output.
    Of several strengths it takes the one that predicts the least noise; ones, unless that divides it by `least_gain`.
    """
    grouped = [matrix[None, :, :, None] if matrix.ndim == 2 else matrix for matrix in weights]
    magnitudes = [np.abs(matrix).max(axis=-1) for matrix in grouped]
    gains = sum(np.square(matrix, dtype=np.float64).sum(axis=(1, 3)).reshape(-1) for matrix in grouped)
    if not peaks.any() or not np.any(gains):
        return np.ones(len(peaks), np.float32)
    seen = _bounded(peaks)

    def noise(factors: Array) -> float:
        total = float(((seen / factors).max() / 2**activation_bits) ** 2 * (gains * factors**2).sum())
        for matrix, magnitude in zip(grouped, magnitudes, strict=True):
            by_group = factors.reshape(len(matrix), 1, -1)
            steps = 2 * (magnitude * by_group).max(axis=-1) / 2**weight_bits
            inputs = matrix.shape[-1] * (energies.reshape(by_group.shape) / by_group**2).sum(axis=-1)
            total += float((steps**2 * inputs).sum())
        return total

    columns = _bounded(np.max([magnitude.max(axis=1).reshape(-1) for magnitude in magnitudes], axis=0))
    sizes = (seen, _bounded(np.sqrt(energies))) if activation_bits > weight_bits else (seen,)
    candidates = [size**strength / columns ** (1 - strength) for size in sizes for strength in _STRENGTHS]
    best = min(candidates, key=noise)
    if noise(best) * least_gain > noise(np.ones(len(peaks))):
        return np.ones(len(peaks), np.float32)
    return np.asarray(best * (seen / best).max() / seen.max(), np.float32)  # The tensor's range stays as it was.


def _bounded(sizes: Array) -> Array:
    return np.asarray(np.maximum(sizes, sizes.max() / _WIDEST_SPREAD), np.float64)
