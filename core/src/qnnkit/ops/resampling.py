"""Resizing along one axis, as gathered taps with constant weights."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import Array
from qnnkit.ir.program import Tensor

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Resampler(NamedTuple):
    """How the pixels around a place are blended."""

    mode: str
    """`"nearest"`, `"linear"` or `"cubic"`."""
    rounding: str
    """A `NearestMode`, in lower case."""
    cubic_coefficient: float
    excludes_outside: bool

    def taps(self, places: Array, length: int, sharpness: float = 1.0) -> tuple[Array, Array]:
        """Indices and weights: a row for each tap, and a column for each place. A sharpness below 1 antialiases."""
        if self.mode == "nearest":
            indices = _ROUNDINGS[self.rounding](places)[None]
            weights = np.ones(indices.shape)
        else:
            reach = math.ceil((1 if self.mode == "linear" else 2) / sharpness)
            indices = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
            weights = self._kernel(np.abs(indices - places) * sharpness)
            if self.excludes_outside:
                weights *= (indices >= 0) & (indices < length)
            totals = weights.sum(axis=0)
            weights /= np.where(totals == 0, 1, totals)
        return np.clip(indices, 0, length - 1).astype(np.int32), weights

    def along(self, g: Builder, x: Tensor, axis: int, places: Array, sharpness: float = 1.0) -> Any:
        """The values of x at some places along an axis."""
        indices, weights = self.taps(places, int(x.shape[axis]), sharpness)
        if self.mode == "nearest":
            return g.Gather(x, indices[0], axis=axis)
        spread = (-1, *[1] * (x.rank - 1 - axis))
        terms = (
            g.ElementWiseMultiply(g.Gather(x, row, axis=axis), g.constant(factors.reshape(spread), x.dtype))
            for row, factors in zip(indices, weights, strict=True)
            if factors.any()
        )
        return reduce(g.ElementWiseAdd, terms)

    def _kernel(self, t: Array) -> Any:
        if self.mode == "linear":
            return np.maximum(1 - t, 0)
        a = self.cubic_coefficient
        return np.select([t <= 1, t < 2], [((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)])
