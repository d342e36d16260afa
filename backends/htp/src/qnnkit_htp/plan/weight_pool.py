"""Keeps one copy of each packed weight, however many graphs read it."""

import threading
from weakref import WeakValueDictionary

import numpy as np

from qnnkit import Array
from qnnkit_htp.native import ffi, lib

_SMALLEST_BYTES = 1 << 10
_SAMPLED_BYTES = 64


class WeightPool:
    """Arrays by their contents. It keeps none alive: a weight goes with the last graph that reads it."""

    def __init__(self) -> None:
        self._arrays: WeakValueDictionary[object, Array] = WeakValueDictionary()
        self._lock = threading.Lock()

    def shared(self, array: Array) -> Array:
        """An earlier array with the same type, shape and bytes as this contiguous one, or else this one."""
        if array.nbytes < _SMALLEST_BYTES:
            return array
        content = _bytes_of(array)
        # A few bytes tell most weights apart. The others are looked up again, by all of theirs.
        for part in (content[:: len(content) // _SAMPLED_BYTES | 1].copy(), content):
            key = array.dtype, array.shape, len(part), lib.qk_checksum(ffi.from_buffer(part), len(part))
            with self._lock:
                earlier = self._arrays.setdefault(key, array)
            if earlier is array or np.array_equal(_bytes_of(earlier), content):
                return earlier
        return array


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
