"""How well two results agree."""

import math

import numpy as np
from numpy.typing import ArrayLike


def sqnr(expected: ArrayLike, actual: ArrayLike) -> float:
    """Signal to noise in decibels, which is infinite for equal arrays.

    It is minus infinity if the shapes differ, or if an infinity or a NaN is in only one of them.
    """
    signal, result = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    if signal.shape != result.shape:
        return -math.inf
    finite = np.isfinite(signal)
    if not np.array_equal(signal[~finite], result[~finite], equal_nan=True):
        return -math.inf
    with np.errstate(over="ignore"):
        return sqnr_of_energies(np.square(signal[finite]).sum(), np.square(signal[finite] - result[finite]).sum())


def sqnr_of_energies(signal: float, noise: float) -> float:
    """The same from sums of squares, for a caller that adds them up itself."""
    if noise == 0:
        return math.inf
    return 10 * (math.log10(signal) - math.log10(noise)) if signal and math.isfinite(noise) else -math.inf
