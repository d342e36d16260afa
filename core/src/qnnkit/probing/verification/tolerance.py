"""Judges one result: it may be as far from float32 as sound runs are, and no further."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from qnnkit.ir.arrays import largest_magnitude
from qnnkit.ir.dtypes import FLOAT16_MAX, Array
from qnnkit.tooling import counted, decibels, sqnr

_SLACK = 2
TELLING_DB = 15.0  # Below this, a wrong result cannot be told from a noisy one.
_TIES_MISSED = 0.1
# What is always allowed: shares of the values' spread, for the whole and for one element, and of their size.
_OF_SPREAD, _OF_PEAK, _OF_SIZE, _TINY = 0.02, 0.08, 2.0**-8, 2.0**-22

Status = Literal["agrees", "inconclusive", "diverges"]


@dataclass(frozen=True)
class Verdict:
    """What a verification found of one output."""

    status: Status
    """`"agrees"`, `"inconclusive"` or `"diverges"`."""
    detail: str
    """The figures or the reason, in words."""
    sqnr: float | None = None
    """Against float32, in decibels. An output that has to be exact has none."""
    htp_sqnr: float | None = None
    """The same for `htp`."""


class Judgement:
    """A backend's result, and what the sound runs seen so far allow of it.

    `is_exact` is for indices and truth values. With `skips_overflow`, what overflows on `htp` is left out.
    """

    def __init__(self, expected: Array, on_htp: Array, actual: Array, *, is_exact: bool, skips_overflow: bool) -> None:
        self._is_exact = is_exact
        self._shapes = expected.shape, actual.shape
        if on_htp.shape != expected.shape:
            on_htp = expected
        if actual.shape != expected.shape:
            actual = expected
        clamped = (np.abs(on_htp) == FLOAT16_MAX) & (np.abs(expected) > FLOAT16_MAX) if not is_exact else False
        self._kept = np.asarray(np.isfinite(expected) & np.logical_not(clamped))
        self.overflows = not np.isfinite(on_htp[self._kept]).all()
        """Whether float16 overflowed on the way to it."""
        if skips_overflow:
            self._kept &= np.isfinite(on_htp)
        self._expected, self._on_htp, self._actual = map(self._values, (expected, on_htp, actual))
        self._unstable = np.zeros(self._expected.shape, bool)
        if is_exact:
            self._errors = (self._actual != self._expected) & (self._actual != self._on_htp)
            return
        with np.errstate(invalid="ignore"):
            self._errors = np.fmin(np.abs(self._actual - self._expected), np.abs(self._actual - self._on_htp))
        spread = self._expected - self._expected.mean() if self._expected.size else self._expected
        self._rms = max(_OF_SPREAD * _rms(spread), _OF_SIZE * _rms(self._expected), _TINY)
        self._peak = max(_OF_PEAK * largest_magnitude(spread), 4 * _OF_SIZE * largest_magnitude(self._expected), _TINY)
        if sqnr(self._expected, self._on_htp) >= TELLING_DB:
            self.allow(on_htp)

    def allow(self, sound: Array) -> None:
        """Widen the tolerance to take in a sound run's result."""
        if sound.shape != self._kept.shape:
            return
        if self._is_exact:
            self._unstable |= self._values(sound) != self._expected
            return
        errors = np.nan_to_num(self._values(sound) - self._expected, nan=0, posinf=0, neginf=0)
        self._rms = max(self._rms, _SLACK * _rms(errors))
        self._peak = max(self._peak, _SLACK * largest_magnitude(errors))

    @property
    def passes(self) -> bool:
        """Whether the result is within the tolerance."""
        if self._shapes[0] != self._shapes[1]:
            return False
        if self._is_exact:  # Of many near ties, the sound runs will not have tipped every one.
            return bool((self._errors & ~self._unstable).sum() <= _TIES_MISSED * self._unstable.sum())
        return _rms(self._errors) <= self._rms and largest_magnitude(self._errors) <= self._peak

    def verdict(self) -> Verdict:
        """The outcome, once no more sound runs are to come."""
        if self._shapes[0] != self._shapes[1]:
            return Verdict("diverges", f"the shape {list(self._shapes[1])} in place of {list(self._shapes[0])}")
        return self._exact_verdict() if self._is_exact else self._real_verdict()

    def _exact_verdict(self) -> Verdict:
        if not (differing := int(np.count_nonzero(self._actual != self._expected))):
            return Verdict("agrees", "exact")
        extent = f"{differing:,} of {counted(self._expected.size, 'value')} wrong"
        if self.passes:
            return Verdict("inconclusive", f"{extent}, at ties or where rounding tips them")
        return Verdict("diverges", extent)

    def _real_verdict(self) -> Verdict:
        figures = sqnr(self._expected, self._actual), sqnr(self._expected, self._on_htp)
        detail = f"{decibels(figures[0])} (htp: {decibels(figures[1])})"
        if not self.passes:
            worst = int(np.argmax(np.nan_to_num(self._errors, nan=np.inf)))
            example = f"one value is {self._actual[worst]:.5g} for {self._expected[worst]:.5g}"
            return Verdict("diverges", f"{detail}; {example}", *figures)
        if self._kept.size and (not self._kept.any() or self._overflow_was_skipped()):
            return Verdict("inconclusive", "it holds infinity or NaN, which the NPU does not have")
        if figures[0] < TELLING_DB and largest_magnitude(self._actual - self._expected) > _TINY:
            return Verdict("inconclusive", f"{detail}; ties or rounding alone change it as much", *figures)
        return Verdict("agrees", detail, *figures)

    def _overflow_was_skipped(self) -> bool:
        return self.overflows and bool(np.isfinite(self._on_htp).all())

    def _values(self, array: Array) -> Array:
        return np.asarray(array[self._kept] if self._is_exact else array[self._kept].astype(np.float64))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean())) if values.size else 0.0
