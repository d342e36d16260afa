"""Tells when a .raw file's bytes are not the float32 numbers that they are read as."""

import math

import numpy as np

from qnnkit.ir.dtypes import Array

EXACT_INTEGERS = 1 << 24
"""From here on, one float32 stands for several integers."""

_WORDS_EXAMINED = 1 << 16
_USUAL = (1e-12, 1e12)
_MASKS = np.array([np.inf, np.finfo(np.float32).max, 1e30, 1e20], np.float32)
_CONVINCING_BITS = 14


def other_element_type(values: Array) -> str | None:
    """What the bytes of a float32 array seem to hold, if they are implausible as float32."""
    values = values.reshape(-1)[:_WORDS_EXAMINED]
    with np.errstate(all="ignore"):
        if values.size % 2 == 0 and _seems_float64(values):
            return "float64"
        if _seems_float16(values):
            return "float16"
        # Arithmetic makes one NaN of each sign.
        return "integers" if len(np.unique(values[np.isnan(values)].view("<u4"))) > 2 else None


def _seems_float64(values: Array) -> bool:
    """A float64's upper half reads as a modest float32, and its lower half as zero or as noise of any magnitude."""
    lower, upper, doubles = values[::2], values[1::2], values.view("<f8")
    if _unusual(upper).any() or lower[upper == 0].any():
        return False
    if lower.any():
        return bool(3 * _unusual(lower).sum() >= np.count_nonzero(lower))
    round_as_doubles = (doubles * 256 % 1 == 0).all() and (np.abs(doubles) < EXACT_INTEGERS).all()
    round_as_singles = (upper * 2 % 1 == 0).all()
    return bool(round_as_doubles and not round_as_singles and np.count_nonzero(upper) > 1)


def _unusual(values: Array) -> Array:
    """Where values are vast or minute, other than masks and subnormals."""
    size = np.abs(values)
    minute = (np.finfo(np.float32).tiny <= size) & (size < _USUAL[0])
    return np.asarray(minute | ((size > _USUAL[1]) & ~np.isin(size, _MASKS)))


def _seems_float16(values: Array) -> bool:
    """A float32's lower half is unrelated to its upper half. Neighbouring float16s are alike in sign and exponent."""
    halves = values.view("<u2")
    lower, upper = np.unique(halves[::2]), halves[1::2]
    lower, upper = lower[lower & 0x7FFF != 0], upper[upper & 0x7FFF != 0]
    if not lower.size or not upper.size:
        return False
    least, most = np.percentile(upper >> 10 & 31, [5, 95], method="nearest").astype(int) + np.array([-1, 1])
    if most < 8 or least > 24:  # Subnormal float32s and masks.
        return False
    signs = np.unique(upper >> 15)
    alike = (least <= (lower >> 10 & 31)) & ((lower >> 10 & 31) <= most) & np.isin(lower >> 15, signs)
    by_chance, share = (most - least + 1) / 32 * len(signs) / 2, alike.mean()
    if share < max(0.6, 1.5 * by_chance):
        return False
    bits = share * math.log2(share / by_chance) + (share < 1 and (1 - share) * math.log2((1 - share) / (1 - by_chance)))
    return bool(bits * lower.size >= _CONVINCING_BITS)
