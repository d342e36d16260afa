"""What is measured about a tensor. Each figure is a sum or an extreme, so samples merge in any grouping."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qnnkit import Array
from qnnkit.extend import largest_magnitude
from qnnkit.tooling import sqnr_of_energies

FLOAT16_SMALLEST = 2.0**-24
FLOAT16_SMALLEST_NORMAL = 2.0**-14
MASK_FLOOR = 8192.0
"""In a masked tensor, magnitudes from here up are the mask's."""

_BLOCK = 1 << 16  # Stays in the cache, and keeps a float32 sum accurate.
_FAINTEST_SUM = 1e-20  # Below this, squares may have underflowed float32.


@dataclass(frozen=True)
class Agreement:
    """How well one run's tensor follows the expected one."""

    sqnr: float = math.inf
    """In decibels, for the worst sample."""
    broken: int = 0
    """Elements that are infinite or NaN, and should not be."""
    zeroed: int = 0
    """Elements that are zero, and should not be."""
    flushed: int = 0
    """Those of them that are too small for float16."""
    mismatches: int = 0
    """Integers or truth values that differ."""
    compared: int = 0
    """How many of those there are."""
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """The expected and the actual shape, in the first sample where they differ."""

    def merged(self, other: Self) -> "Agreement":
        """The figures of both sets of samples."""
        counts = self.broken + other.broken, self.zeroed + other.zeroed, self.flushed + other.flushed
        exactness = self.mismatches + other.mismatches, self.compared + other.compared
        return Agreement(min(self.sqnr, other.sqnr), *counts, *exactness, self.shapes or other.shapes)


@dataclass(frozen=True)
class Errors:
    """What a comparison has found in parts of one sample's tensor."""

    signal: float
    noise: float
    counts: Agreement

    def merged(self, other: Self) -> "Errors":
        """The figures of both parts."""
        return Errors(self.signal + other.signal, self.noise + other.noise, self.counts.merged(other.counts))

    @property
    def agreement(self) -> Agreement:
        """That of the sample, once all its parts are in."""
        failed = self.counts.broken or self.counts.shapes or (self.noise and not self.signal)
        return replace(self.counts, sqnr=-math.inf if failed else sqnr_of_energies(self.signal, self.noise))


@dataclass(frozen=True)
class Range:
    """A tensor's values in float32."""

    peak: float = 0.0
    """The largest finite magnitude."""
    sample: int = 0
    """The first sample that reaches it."""
    has_nan: bool = False

    def merged(self, other: Self) -> "Range":
        """The figures of both sets of samples."""
        wider = max(self, other, key=lambda each: (each.peak, -each.sample))
        return Range(wider.peak, wider.sample, self.has_nan or other.has_nan)


@dataclass(frozen=True)
class Share:
    """Some of a tensor's elements."""

    count: int
    total: int

    def merged(self, other: Self) -> "Share":
        """The figures of both sets of samples."""
        return Share(self.count + other.count, self.total + other.total)

    def __float__(self) -> float:
        return self.count / max(self.total, 1)


def peak_of(array: Array) -> float:
    """The largest finite magnitude."""
    peak = largest_magnitude(array)
    return peak if math.isfinite(peak) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def range_of(array: Array, sample: int) -> Range:
    """The range of one sample's values."""
    return Range(peak_of(array), sample, math.isnan(array.max(initial=0)))


def compare(expected: Array, actual: Array) -> Agreement:
    """Compare two arrays wherever the expected value is finite."""
    return errors_of(expected, actual).agreement


def errors_of(expected: Array, actual: Array) -> Errors:
    """The same, for arrays that may be only a part of a tensor."""
    if expected.shape != actual.shape:
        return Errors(0, 0, Agreement(-math.inf, shapes=(expected.shape, actual.shape)))
    errors = _value_errors(expected, actual)
    if expected.dtype.kind == "f":
        return errors
    # A dump holds integers as float32, which rounds the large ones.
    differing = (expected.astype(actual.dtype) if actual.dtype.kind == "f" else expected) != actual
    counts = replace(errors.counts, mismatches=int(np.count_nonzero(differing)), compared=expected.size)
    return replace(errors, counts=counts)


def _value_errors(expected: Array, actual: Array) -> Errors:
    signal = noise = 0.0
    broken = zeroed = flushed = 0
    with np.errstate(all="ignore"):
        for wanted, got in zip(_blocks(expected), _blocks(actual), strict=True):
            energies = _energies(wanted, got)
            if not (energies[0] > _FAINTEST_SUM and math.isfinite(sum(energies))):
                wanted, got = (each[np.isfinite(wanted)].astype(np.float64) for each in (wanted, got))
                broken += int(np.count_nonzero(~np.isfinite(got)))
                energies = _energies(wanted, got)
            signal, noise = signal + energies[0], noise + energies[1]
            if (lost := (got == 0) & (wanted != 0)).any():
                zeroed += int(np.count_nonzero(lost))
                flushed += int(np.count_nonzero(np.abs(wanted[lost]) < FLOAT16_SMALLEST))
    return Errors(signal, noise, Agreement(math.inf, broken, zeroed, flushed))


def _blocks(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    kind = np.float32 if array.dtype == np.float32 else np.float64
    return (flat[start : start + _BLOCK].astype(kind, copy=False) for start in range(0, flat.size, _BLOCK))


def _energies(expected: Array, actual: Array) -> tuple[float, float]:
    # Unlike a BLAS product, einsum gives the same bits however many threads there are.
    error = actual - expected
    return float(np.einsum("i,i", expected, expected)), float(np.einsum("i,i", error, error))
