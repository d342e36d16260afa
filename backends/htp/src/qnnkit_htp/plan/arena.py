"""Shares the arena among tensors that are never alive together."""

import bisect

from qnnkit import Size, TensorType, sizes

_TYPICAL_SIZE = 64


class Slots:
    """Hands out slots. The runtime makes each as large as its largest tensor, for whatever sizes a run has."""

    def __init__(self) -> None:
        self._bytes: list[int] = []
        self._typical: dict[Size, int] = {}
        self._free: list[tuple[int, int]] = []  # Bytes and slot, in order.

    def __len__(self) -> int:
        return len(self._bytes)

    def take(self, tensor_type: TensorType) -> int:
        """The smallest free slot that is large enough; or else the largest, which grows; or else a new one."""
        if (count := tensor_type.size) not in self._typical:
            self._typical[count] = _typical_value(count)
        needed = self._typical[count] * tensor_type.dtype.numpy.itemsize
        if not self._free:
            self._bytes.append(needed)
            return len(self._bytes) - 1
        size, slot = self._free.pop(min(bisect.bisect_left(self._free, (needed, 0)), len(self._free) - 1))
        self._bytes[slot] = max(size, needed)
        return slot

    def release(self, slot: int) -> None:
        """Make a slot free again."""
        bisect.insort(self._free, (self._bytes[slot], slot))


def _typical_value(size: Size) -> int:
    typical = {symbol: int(min(_TYPICAL_SIZE, _highest(symbol))) for symbol in sizes.symbols_of(size)}
    return int(sizes.substitute(size, typical))


def _highest(symbol: sizes.Symbol) -> float:
    return _TYPICAL_SIZE if symbol.maximum is None else sizes.bounds(symbol.maximum)[1]
