"""Copies a model's weights quickly. Most of that time goes to page faults."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import numpy as np

from qnnkit import Array

_HUGE = 4 << 20  # From this size on, numpy asks for huge pages.
_BLOCK = 4 * _HUGE
_SMALLEST_IN_BLOCK = 256 << 10  # A bias that outlives the other weights should not hold a whole block.
_ALIGNMENT = 64


def copies_of(buffers: Sequence[memoryview]) -> list[Array]:
    """The bytes of each buffer, in aligned memory of their own."""
    copies = list(_allocate(map(len, buffers)))
    pieces = [
        (copy[start : start + _HUGE], np.frombuffer(buffer[start : start + _HUGE], np.uint8))
        for copy, buffer in zip(copies, buffers, strict=True)
        for start in range(0, len(buffer), _HUGE)
    ]
    filled = list(accumulate(len(target) for target, _ in pieces))
    if not filled or filled[-1] < _BLOCK:
        _fill(pieces)
        return copies
    half = bisect(filled, filled[-1] // 2)
    with ThreadPoolExecutor(1) as helper:
        second = helper.submit(_fill, pieces[half:])
        _fill(pieces[:half])
        second.result()
    return copies


def _allocate(lengths: Iterable[int]) -> Iterator[Array]:
    """Arrays of middling size share blocks, which are large enough for huge pages."""
    free: Array = np.empty(0, np.uint8)
    for length in lengths:
        if not _SMALLEST_IN_BLOCK <= length < _HUGE:
            yield np.empty(length, np.uint8)
            continue
        if length > len(free):
            free = np.empty(_BLOCK, np.uint8)
        yield free[:length]
        free = free[length + -length % _ALIGNMENT :]


def _fill(pieces: Iterable[tuple[Array, Array]]) -> None:
    for target, source in pieces:
        target[:] = source
