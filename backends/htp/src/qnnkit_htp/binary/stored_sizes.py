"""The inverse of size_table.py: the shapes of a stored graph's inputs and outputs, as expressions again."""

import operator
from collections.abc import Callable, Sequence

from qnnkit import Array, Size, sizes
from qnnkit.sizes import Shape
from qnnkit_htp.native import lib

Declared = tuple[str | None, int]
"""An axis as the directory gives it: no name and its size, or a name and its maximum (-1 for none)."""

_COUNTS = 8
_MAX_WEIGHT = 256  # A few words can stand for a vast polynomial.
_OPERATIONS: dict[int, Callable[[Size, Size], Size]] = {
    lib.QK_SIZE_ADD: operator.add,
    lib.QK_SIZE_MULTIPLY: operator.mul,
    **{getattr(lib, f"QK_SIZE_{name.upper()}"): function for name, function in sizes.FUNCTIONS.items()},
}


class StoredSizes:
    """Reads the words of a plan that the runtime has checked. An axis that has no short formula is a symbol."""

    def __init__(self, words: Array, ports: Sequence[Sequence[Declared]]) -> None:
        size_count, guard_count = words[4:6].tolist()
        self._entries = words[_COUNTS : _COUNTS + 3 * size_count].reshape(-1, 3)
        self._axes: list[list[tuple[int, Declared]]] = []
        at = _COUNTS + 3 * size_count + guard_count
        for declared in ports:
            at += 3 + len(declared)
            self._axes.append(list(zip(words[at - len(declared) : at].tolist(), declared, strict=True)))

    def shapes(self) -> list[Shape]:
        """Each port's shape."""
        symbols = {
            entry: sizes.symbol(name, None if maximum < 0 else maximum)
            for axes in self._axes
            for entry, (name, maximum) in axes
            if name is not None
        }
        known = self._formulas(symbols) if symbols else {}
        return [
            tuple(size if name is None else known.get(entry, symbols[entry]) for entry, (name, size) in axes)
            for axes in self._axes
        ]

    def _formulas(self, symbols: dict[int, sizes.Expr]) -> dict[int, Size]:
        entries = self._entries[: max(symbols) + 1].tolist()
        known: dict[int, Size] = {}
        weights: dict[int, int] = {}
        for number, (function, a, b) in enumerate(entries):
            if function == lib.QK_SIZE_CONSTANT:
                known[number], weights[number] = a, 1
            elif function not in _OPERATIONS:
                if number in symbols:
                    known[number], weights[number] = symbols[number], 1
            elif a in known and b in known:
                weight = weights[a] * weights[b] + 1 if function == lib.QK_SIZE_MULTIPLY else weights[a] + weights[b]
                if weight <= _MAX_WEIGHT:
                    known[number], weights[number] = _OPERATIONS[function](known[a], known[b]), weight
        return known
