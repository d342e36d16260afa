"""Output arrays for a plan from a file, which may leave parts of them unwritten."""

import math
import weakref
from typing import Any

import numpy as np

from qnnkit import Array

_SMALLEST_POOLED_BYTES = 1 << 16  # Below this, clearing costs less than keeping track.
_KEPT_BUFFERS = 2  # A caller's loop holds one result while the next is computed.


class OutputPool:
    """Arrays for one output. Each is new and zeroed, or an earlier result that nothing refers to any more.

    So none holds what the rest of the process freed, and steady runs clear nothing.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._shape, self._dtype = shape, dtype
        self._is_pooled = math.prod(shape) * dtype.itemsize >= _SMALLEST_POOLED_BYTES
        self._lent: list[tuple[Array, weakref.ref[Array]]] = []

    def take(self) -> Array:
        """An array that is the caller's for as long as it, or any view of it, is kept."""
        if not self._is_pooled:
            return np.zeros(self._shape, self._dtype)
        free = [place for place, (_, borrower) in enumerate(self._lent) if borrower() is None]
        buffer = self._lent.pop(free[-1])[0] if free else np.zeros(math.prod(self._shape), self._dtype)
        borrower = np.frombuffer(buffer.data, self._dtype)  # Views keep this alive, since its base is no array.
        self._lent = [*self._lent, (buffer, weakref.ref(borrower))][-_KEPT_BUFFERS:]
        return borrower.reshape(self._shape)
