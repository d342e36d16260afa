"""An activation's encoding, and the search for the range that loses least."""

import math
from dataclasses import dataclass

import numpy as np

from qnnkit import Array

_DROPPED_BITS = 16  # Of a float32. What is left gives 128 bins to an octave.
_SMALLEST_SPAN = 1e-12
_SHRINKINGS = 2.0 ** -(np.arange(81) / 8)
_HEADROOM = 2.0


@dataclass(frozen=True)
class Encoding:
    """real = (stored - zero_point) × scale, for a whole tensor."""

    scale: float
    zero_point: int
    bits: int
    signed: bool = False

    @staticmethod
    def covering(low: float, high: float, bits: int, *, symmetric: bool = False) -> "Encoding":
        """The finest unsigned encoding of a range and of zero. A symmetric one has zero in the middle."""
        low, high, levels = min(low, 0.0), max(high, 0.0), 2**bits - 1
        if high - low < _SMALLEST_SPAN:
            high = 1.0
        zero_point = 2 ** (bits - 1) if symmetric else round(-low / (high - low) * levels)
        zero_point = min(max(zero_point, low < 0), levels - (high > 0))
        scale = max(-low / zero_point if low else 0.0, high / (levels - zero_point) if high else 0.0)
        return Encoding(float(np.float32(scale)), zero_point, bits)

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest stored value."""
        lowest = -(2 ** (self.bits - 1)) if self.signed else 0
        return lowest, lowest + 2**self.bits - 1

    @property
    def range(self) -> tuple[float, float]:
        """The real numbers that those stand for."""
        lowest, highest = self.limits
        return (lowest - self.zero_point) * self.scale, (highest - self.zero_point) * self.scale

    def quantize(self, values: Array) -> Array:
        """The stored values, rounded to even and saturated."""
        steps = np.rint(np.asarray(values, np.float64) / self.scale) + self.zero_point
        return np.asarray(np.clip(steps, *self.limits), f"{'i' if self.signed else 'u'}{-(-self.bits // 8)}")


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts in logarithmic bins. They need no range beforehand, so those of any samples merge exactly."""

    bins: Array
    """The leading 16 bits of the float32 values in each bin that is not empty."""
    counts: Array
    low: float
    high: float
    integral: bool
    """Whether every value is a whole number."""

    @staticmethod
    def of(values: Array) -> "Histogram":
        """That of some finite values."""
        flat = np.ravel(np.asarray(values, np.float32), order="K")
        counts = np.bincount(flat.view(np.uint32) >> _DROPPED_BITS)
        bins = np.flatnonzero(counts)
        integral = all(np.array_equal(np.rint(part), part) for part in (flat[:: flat.size // 64 + 1], flat))
        return Histogram(bins, counts[bins], float(flat.min(initial=0)), float(flat.max(initial=0)), integral)

    def merged(self, other: "Histogram") -> "Histogram":
        """That of both sets of values."""
        bins, places = np.unique(np.concatenate([self.bins, other.bins]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([self.counts, other.counts])).astype(np.int64)
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Histogram(bins, counts, low, high, self.integral and other.integral)

    @property
    def centres(self) -> Array:
        """The middle of each bin."""
        patterns = self.bins.astype(np.uint32) << _DROPPED_BITS | 1 << _DROPPED_BITS - 1
        return np.clip(patterns.view(np.float32).astype(np.float64), self.low, self.high)


def search_range(
    histogram: Histogram, bits: int, *, symmetric: bool = False, useful: tuple[float, float] = (-math.inf, math.inf)
) -> Encoding:
    """The encoding with the least squared error from rounding and clipping. Values beyond `useful` clip for free.

    With 16 bits, rounding costs less than clipping what the samples missed, so the range is twice theirs.
    Whole numbers stay exact if they fit.
    """
    low, high = np.clip([histogram.low, histogram.high], *useful).tolist()
    if histogram.integral and not symmetric and useful[1] == math.inf and 0 < high - low < 2**bits:
        exact = Encoding.covering(low, high, bits)
        room = _HEADROOM if bits > 8 and exact.scale * _HEADROOM <= 1 else 1
        scale = min(2.0 ** math.ceil(math.log2(exact.scale * room)), 1.0)
        return Encoding(scale, exact.zero_point if room > 1 else round(-low / scale), bits)
    if bits > 8:
        return Encoding.covering(
            max(low * _HEADROOM, useful[0]), min(high * _HEADROOM, useful[1]), bits, symmetric=symmetric
        )
    values = np.clip(histogram.centres, *useful)

    def best(lows: Array, highs: Array) -> tuple[float, float]:
        lows, highs = np.broadcast_arrays(lows[:, None], highs[:, None])
        span = 2 * np.maximum(-lows, highs) if symmetric else highs - lows
        rounding = np.minimum((span / (2**bits - 1)) ** 2 / 12, values**2)  # What is nearly zero becomes zero.
        errors = ((np.clip(values, lows, highs) - values) ** 2 + rounding) * histogram.counts
        choice = int(errors.sum(axis=1).argmin())
        return float(lows[choice, 0]), float(highs[choice, 0])

    lows, highs = low * _SHRINKINGS, high * _SHRINKINGS
    if symmetric:
        peaks = max(-low, high) * _SHRINKINGS
        return Encoding.covering(*best(-peaks, peaks), bits, symmetric=True)
    for _ in range(2):
        low, high = best(np.array([low]), highs)
        low, high = best(lows, np.array([high]))
    return Encoding.covering(low, high, bits)
