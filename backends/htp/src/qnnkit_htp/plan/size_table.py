"""Sizes as the flat table of operations that the runtime evaluates when it binds a graph."""

from functools import reduce

from qnnkit import ErrorCode, QnnError, Size
from qnnkit.sizes import Atom, Expr, Symbol, symbols_of
from qnnkit_htp.native import lib


class SizeTable(dict[Size, int]):
    """Each size's entry, which is added when it is first looked up, after the entries that it is computed from."""

    def __init__(self) -> None:
        self.entries: dict[tuple[int, int, int], int] = {}
        self._symbols: dict[Symbol, int] = {}

    def define_input(self, symbol: Symbol, position: int) -> None:
        """Say that a symbol is one of the inputs' sizes, unless an earlier one has given it."""
        if symbol not in self._symbols:
            self._symbols[symbol] = self._entry(lib.QK_SIZE_INPUT, position)

    def define_extent(self, symbol: Symbol, step: int) -> int:
        """Say that a step finds a symbol's value."""
        assert symbol.maximum is not None
        self._symbols[symbol] = self._entry(lib.QK_SIZE_EXTENT, self[symbol.maximum], step)
        return self._symbols[symbol]

    def knows(self, size: Size) -> bool:
        """Whether every symbol in a size is defined."""
        return all(symbol in self._symbols for symbol in symbols_of(size))

    def __missing__(self, size: Size) -> int:
        if isinstance(size, Expr):
            products = [
                self._fold("multiply", [*([self[factor]] if factor != 1 or not atoms else []), *map(self._atom, atoms)])
                for atoms, factor in size.terms
            ]
            self[size] = self._fold("add", products)
        elif -(1 << 63) <= size < 1 << 63:
            self[size] = self._entry(lib.QK_SIZE_CONSTANT, int(size))
        else:
            summary = f"this graph needs a size or a stride of {size}, which does not fit in 64 bits."
            raise QnnError(ErrorCode.GRAPH_ERROR_FINALIZE_FAILED, summary, remedy="check its parameters.")
        return self[size]

    def _atom(self, atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return self._symbols[atom]
        return self._fold(atom.function, [self[argument] for argument in atom.arguments])

    def _fold(self, function: str, numbers: list[int]) -> int:
        return reduce(lambda a, b: self._entry(getattr(lib, f"QK_SIZE_{function.upper()}"), a, b), numbers)

    def _entry(self, function: int, a: int, b: int = 0) -> int:
        return self.entries.setdefault((function, a, b), len(self.entries))
