"""Sizes that are known only when a graph runs.

A size is an `int` or an `Expr`: a polynomial, in canonical form, over symbols and a few integer functions.
`==` compares forms, so it answers "equal for every input?". A question whose answer depends on the input,
such as `int(size)` or `size < 4`, raises `UnknownSizeError`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from numbers import Integral
from typing import Any, NoReturn, TypeAlias

from qnnkit.base import limits
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError

__all__ = [
    "FUNCTIONS",
    "Atom",
    "Expr",
    "Guard",
    "Shape",
    "Size",
    "Symbol",
    "UnknownSizeError",
    "bounds",
    "broadcast",
    "ceil_divide",
    "check_guards",
    "exact_quotient",
    "maximum",
    "minimum",
    "product",
    "size_mismatch",
    "substitute",
    "symbol",
    "symbols_of",
]


class UnknownSizeError(QnnError):
    """Something needs the value of a size that varies from run to run."""

    def asked_by(self, author: str) -> "UnknownSizeError":
        """The same error, naming the code that needs the value unless it has a cause already."""
        cause = self.cause or f"{author} needs its value: a size that is not an `int` is dynamic."
        return UnknownSizeError(self.code, self.summary, cause, self.remedy)


@dataclass(frozen=True)
class Symbol:
    """An input's dynamic size, or an extent that a node finds in its data. It is never negative."""

    name: str
    maximum: "Size | None" = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class Call:
    """One of `FUNCTIONS`, applied to two or more sizes from left to right."""

    function: str
    arguments: "tuple[Size, ...]"

    @cached_property
    def _text(self) -> str:
        text = f"{self.function}({', '.join(map(str, self.arguments))})"
        if len(text) > limits.MAX_FORMULA_LENGTH:
            raise too_intricate()
        return text

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]
Bounds: TypeAlias = tuple[float, float]


class Expr:
    """A sum of products of atoms. Build one with `symbol` and ordinary arithmetic."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        for atoms, factor in terms:
            if len(atoms) > limits.MAX_FORMULA_DEGREE or factor.bit_length() > limits.MAX_FORMULA_BITS:
                raise too_intricate()
        self.terms = terms
        self._hash = hash(terms)
        # A graph multiplies the same few sizes in every layer. A factor is kept, so that its `id` stays its own.
        self._multiples: dict[int, Size] = {0: 0}
        self._products: dict[int, tuple[Expr, Size]] = {}

    @property
    def symbol(self) -> Symbol | None:
        """The symbol, if this is nothing more than one."""
        match self.terms:
            case (((Symbol() as only,), 1),):
                return only
        return None

    @cached_property
    def bounds(self) -> Bounds:
        """An interval that holds every possible value; its ends may be infinite."""
        parts = [reduce(_times, map(_atom_bounds, atoms), bounds(factor)) for atoms, factor in self.terms]
        return sum(low for low, _ in parts), sum(high for _, high in parts)

    def __add__(self, other: "Size") -> "Size":
        if not _is_size(other):
            return NotImplemented
        return self if other == 0 else _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: "Size") -> "Size":
        if isinstance(other, Expr):
            if id(other) not in self._products:
                self._products[id(other)] = other, self._times(other)
            return self._products[id(other)][1]
        if not isinstance(other, (int, Integral)):
            return NotImplemented
        if other == 1:
            return self
        if other not in self._multiples:
            self._multiples[other] = Expr(tuple((atoms, factor * int(other)) for atoms, factor in self.terms))
        return self._multiples[other]

    def _times(self, other: "Expr") -> "Size":
        if len(self.terms) * len(other.terms) > limits.MAX_FORMULA_TERMS:
            raise too_intricate()
        return _sum((tuple(sorted(a + b, key=str)), m * n) for a, m in self.terms for b, n in other.terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return 0 if self == other else self + -other

    def __rsub__(self, other: "Size") -> "Size":
        return -self + other

    def __floordiv__(self, other: "Size") -> "Size":
        return _floor_divide(self, other) if _is_size(other) else NotImplemented

    def __rfloordiv__(self, other: "Size") -> "Size":
        return _floor_divide(other, self) if _is_size(other) else NotImplemented

    def __mod__(self, other: "Size") -> "Size":
        return self - self // other * other

    def __rmod__(self, other: "Size") -> "Size":
        return other - other // self * self

    def __ge__(self, other: "Size") -> bool:
        low, high = bounds(self - other)
        return True if low >= 0 else False if high < 0 else self._unknown()

    def __gt__(self, other: "Size") -> bool:
        return self >= other + 1

    def __le__(self, other: "Size") -> bool:
        return not self > other

    def __lt__(self, other: "Size") -> bool:
        return not self >= other

    def _unknown(self) -> NoReturn:
        raise UnknownSizeError(
            ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
            f"the size '{self}' must be known before the graph runs.",
            remedy="give the inputs fixed sizes.",
        )

    __index__ = __int__ = __float__ = __bool__ = _unknown

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self._hash == other._hash and self.terms == other.terms)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)  # The cached hash holds only in this process.

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        products = [[*([factor] if factor != 1 or not atoms else []), *atoms] for atoms, factor in self.terms]
        return " + ".join("*".join(map(str, product)) for product in products).replace("+ -", "- ")


Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]


@dataclass(frozen=True)
class Guard:
    """A condition on sizes, `margin >= 0`, that can be checked only when the graph runs."""

    margin: Expr
    reason: str = field(compare=False)


def size_mismatch(reason: str) -> QnnError:
    """What to raise when a guard fails."""
    return QnnError(
        ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
        "this run's sizes do not fit the graph.",
        reason,
        "check the shapes of the inputs; the graph is still usable.",
    )


def check_guards(guards: Iterable[Guard], known: Mapping[Symbol, Size]) -> list[Guard]:
    """Check the guards whose sizes are known, and return the others."""
    undecided = []
    for guard in guards:
        if not isinstance(margin := substitute(guard.margin, known), int):
            undecided.append(guard)
        elif margin < 0:
            raise size_mismatch(guard.reason)
    return undecided


def too_intricate() -> UnknownSizeError:
    """What to raise for a formula past the limits. A model is then prepared for each run's own sizes."""
    return UnknownSizeError(
        ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE,
        "the formula for a dynamic size has grown past the limits.",
        remedy="give the inputs fixed sizes.",
    )


def symbol(name: str, maximum: Size | None = None) -> Expr:
    """A size that varies from 0 to `maximum`. Symbols of one name are the same size."""
    return Expr((((Symbol(name, maximum),), 1),))


def product(sizes: Iterable[Size]) -> Size:
    """The product of sizes: the element count of a shape."""
    return math.prod(sizes)


def ceil_divide(size: Size, divisor: Size) -> Size:
    """Divide by a positive size, rounding up."""
    return (size + divisor - 1) // divisor


def minimum(a: Size, b: Size) -> Size:
    """The smaller of two sizes."""
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else _associative("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    """The larger of two sizes."""
    low, high = bounds(a - b)
    return b if high <= 0 else a if low >= 0 else _associative("max", a, b)


def broadcast(a: Size, b: Size) -> Size:
    """The size that two sizes broadcast to, or -1 where they do not."""
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    return -1 if isinstance(a, int) and isinstance(b, int) else _associative("broadcast", a, b)


FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "floordiv": lambda a, b: 0 if b == 0 else a // b,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def bounds(size: Size) -> Bounds:
    """The lowest and highest value that a size can take."""
    return size.bounds if isinstance(size, Expr) else (size, size)


def substitute(size: Size, known: Mapping[Symbol, Size]) -> Size:
    """Put values in place of symbols. The result is an `int` once none is left."""
    if not isinstance(size, Expr):
        return size
    return sum(factor * product(_substitute_atom(atom, known) for atom in atoms) for atoms, factor in size.terms)


def symbols_of(size: Size) -> Iterator[Symbol]:
    """Every symbol that a size depends on."""
    for atoms, _ in _terms(size):
        for atom in atoms:
            if isinstance(atom, Symbol):
                yield atom
            else:
                for argument in atom.arguments:
                    yield from symbols_of(argument)


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """`dividend / divisor`, if that is a whole number for every input."""
    if divisor == 0:
        return None
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor
    if dividend == 0 or dividend == divisor:
        return int(dividend != 0)
    leading_atoms, leading_factor = _terms(divisor)[0]
    quotient: Size = 0
    while dividend != 0:
        atoms, factor = _terms(dividend)[0]
        if factor % leading_factor or (rest := _without(atoms, leading_atoms)) is None:
            return None
        term = _sum([(rest, factor // leading_factor)])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def _without(atoms: Monomial, divisor: Monomial) -> Monomial | None:
    rest = list(atoms)
    for atom in divisor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _is_size(value: object) -> bool:
    return isinstance(value, (int, Expr, Integral))


def _terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Expr) else (((), int(size)),)


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Size:
    """Collect like terms, highest degree first: an order that long division can rely on."""
    factors: dict[Monomial, int] = {}
    for atoms, factor in terms:
        factors[atoms] = factors.get(atoms, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    if not any(atoms for atoms, _ in kept):
        return factors.get((), 0)
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), [str(atom) for atom in term[0]]))
    return Expr(tuple(kept))


def _call(function: str, *arguments: Size) -> Expr:
    return Expr((((Call(function, arguments),), 1),))


def _associative(function: str, a: Size, b: Size) -> Size:
    """Flatten nested calls, so that `min(a, min(a, b))` and `min(b, a)` have one form."""
    arguments: set[Size] = set()
    for size in (a, b):
        match _terms(size):
            case (((Call() as call,), 1),) if call.function == function:
                arguments.update(call.arguments)
            case _:
                arguments.add(size)
    return _call(function, *sorted(arguments, key=str))


def _floor_divide(dividend: Size, divisor: Size) -> Size:
    if (quotient := exact_quotient(dividend, divisor)) is not None:
        return quotient
    if isinstance(divisor, Expr):
        return _call("floordiv", dividend, divisor)
    if divisor < 0:
        return -dividend // -divisor
    whole = _sum((atoms, factor // divisor) for atoms, factor in _terms(dividend) if not atoms or factor % divisor == 0)
    rest = dividend - whole * divisor
    return whole + (_call("floordiv", rest, int(divisor)) if isinstance(rest, Expr) else 0)


def _substitute_atom(atom: Atom, known: Mapping[Symbol, Size]) -> Size:
    if isinstance(atom, Symbol):
        return known[atom] if atom in known else Expr((((atom,), 1),))
    return reduce(FUNCTIONS[atom.function], (substitute(argument, known) for argument in atom.arguments))


def _times(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]  # Zero times infinity is zero here.
    return min(corners), max(corners)


def _atom_bounds(atom: Atom) -> Bounds:
    if isinstance(atom, Symbol):
        return 0, math.inf if atom.maximum is None else bounds(atom.maximum)[1]
    lows, highs = zip(*map(bounds, atom.arguments), strict=True)
    if atom.function == "min":
        return min(lows), min(highs)
    if atom.function == "max":
        return max(lows), max(highs)
    if atom.function == "broadcast":
        return 0, max(highs)  # A guard has ruled out -1.
    if lows[1] == highs[1] != 0:
        low, high = (end if math.isinf(end) else end // lows[1] for end in (lows[0], highs[0]))
        return low, high
    return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)
