"""Op parameters: an annotation says what a parameter holds, and that decides how values are checked."""

import operator
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Annotated, Any, TypeAlias

import numpy as np

from qnnkit.base.errors import listed
from qnnkit.ir.dtypes import DType
from qnnkit.ir.tensor_type import Quantization
from qnnkit.sizes import Expr, Size, bounds

REQUIRED: Any = object()

UInt: TypeAlias = Annotated[int, "unsigned"]
"""QNN's UINT_32. A plain `int` is its INT_32."""
Positive: TypeAlias = Annotated[int, "unsigned", "positive"]
Axis: TypeAlias = Annotated[int, "unsigned", "axis"]
"""An axis of the first input. A negative one counts from the end, and is stored as QNN wants it."""
SignedAxis: TypeAlias = Annotated[int, "axis"]
NewAxis: TypeAlias = Annotated[int, "unsigned", "axis", "new"]
"""Where an axis is inserted among the first input's."""
USize: TypeAlias = Annotated[Size, "unsigned"]
"""A `UInt` that may be dynamic."""
Number: TypeAlias = int | float
"""A value in the tensor's own element type, such as a padding value."""

Converter: TypeAlias = Callable[[Any, int], Any]

_NUMPY = (np.ndarray, np.generic)
_SCALAR_TYPES = {bool: DType.BOOL, int: DType.INT32, Size: DType.INT32, float: DType.FLOAT32}


@dataclass(frozen=True)
class Param:
    """One declared parameter."""

    name: str
    annotation: Any
    default: Any = REQUIRED

    @property
    def from_output(self) -> bool:
        """QNN has no such parameter: it reads this from the output tensor."""
        return self.name in ("shape", "dtype", "quantization", "capacity")

    @property
    def rank(self) -> int:
        """0 if QNN passes this as a scalar; otherwise the rank of the tensor that holds it."""
        return _element(self.annotation)[1]

    @property
    def dtype(self) -> DType | None:
        """The element type on QNN's C interface; `None` where it follows the tensors."""
        kind, marks = _unwrap(_element(self.annotation)[0])
        if "unsigned" in marks or (isinstance(kind, type) and issubclass(kind, Enum)):
            return DType.INT32 if "signed" in marks else DType.UINT32
        return _SCALAR_TYPES.get(kind)

    @property
    def element_type(self) -> Any:
        """The Python type of its value or, for a tuple, of the entries."""
        return _unwrap(_element(self.annotation)[0])[0]

    @property
    def is_axis(self) -> bool:
        """Whether it names axes, so that a negative value depends on a tensor's rank."""
        return "axis" in _unwrap(_element(self.annotation)[0])[1]

    @property
    def is_real(self) -> bool:
        """Whether it holds, or may hold, fractions."""
        return self.element_type in (float, Number)

    @property
    def is_supported(self) -> bool:
        """Whether `convert` can read its annotation."""
        kind = self.element_type
        if self.rank and len(set(typing.get_args(_unwrap(self.annotation)[0])) - {...}) > 1:
            return False  # QNN passes a tuple as a tensor, whose elements have one type.
        is_enum = isinstance(kind, type) and issubclass(kind, Enum)
        return is_enum or kind in (*_SCALAR_TYPES, Number, str) or (kind is Quantization and self.from_output)

    def convert(self, value: object, rank: int) -> Any:
        """The value in its stored, hashable form. Raises `ValueError` with the reason if it does not fit."""
        return None if value is None and self._is_optional else self._converter(value, rank)

    def counts(self, value: Any) -> list[int]:
        """What a value's flat form does not show: whether it is given, if it need not be, and each open length."""
        given = [int(value is not None)] if self._is_optional else []
        return given if value is None else given + _open_lengths(self.annotation, value)

    @cached_property
    def _is_optional(self) -> bool:
        return self.default is None or types.NoneType in typing.get_args(self.annotation)

    @cached_property
    def _converter(self) -> Converter:
        return _converter(self.annotation)


def _unwrap(annotation: Any) -> tuple[Any, tuple[str, ...]]:
    """Strip `| None` and the marks from an annotation."""
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType) and types.NoneType in arguments:
        present = [argument for argument in arguments if argument is not types.NoneType]
        return _unwrap(typing.Union[tuple(present)])  # noqa: UP007
    return (arguments[0], arguments[1:]) if typing.get_origin(annotation) is Annotated else (annotation, ())


def _element(annotation: Any) -> tuple[Any, int]:
    rank = 0
    while typing.get_origin(kind := _unwrap(annotation)[0]) is tuple:
        annotation, rank = typing.get_args(kind)[0], rank + 1
    return annotation, rank


def _open_lengths(annotation: Any, value: Any) -> list[int]:
    """The length of each `tuple[T, ...]` in a value, an outer one before those inside it."""
    if typing.get_origin(kind := _unwrap(annotation)[0]) is not tuple:
        return []
    items = typing.get_args(kind)
    inner = [length for entry in value for length in _open_lengths(items[0], entry)]
    return [len(value), *inner] if items[-1] is ... else inner


def _converter(annotation: Any) -> Converter:
    """Read an annotation once, since nodes are many."""
    kind, marks = _unwrap(annotation)
    if typing.get_origin(kind) is tuple:
        items = typing.get_args(kind)
        return partial(_convert_tuple, [_converter(item) for item in items if item is not ...], items[-1] is ...)
    if kind in (int, Size):
        return partial(_convert_integer, marks, kind is not int)
    return partial(_convert_other, kind)


def _convert_other(kind: Any, value: Any, _rank: int) -> Any:
    if kind is DType:
        return DType.of(value)
    if isinstance(value, _NUMPY):
        value = value.tolist()
    if kind is bool and value in (0, 1):
        return bool(value)
    if kind in (float, Number) and isinstance(value, Real):
        if kind is not float and isinstance(value, Integral):
            return int(value)
        if isinstance(value, int) and value.bit_length() > 1023:
            raise ValueError("is too large")
        with np.errstate(over="ignore"):
            return float(np.float32(float(value)))  # What a C client could pass.
    if isinstance(kind, type) and issubclass(kind, Enum):
        try:
            return kind[value.upper()] if isinstance(value, str) else kind(value)
        except (KeyError, ValueError):
            raise ValueError(f"must be one of {listed(kind.__members__, limit=99)}") from None
    if isinstance(value, typing.get_origin(kind) if typing.get_origin(kind) not in (None, types.UnionType) else kind):
        return value
    raise ValueError(f"must be a {getattr(kind, '__name__', 'number')}")


def _convert_tuple(items: list[Converter], repeats: bool, value: Any, rank: int) -> tuple[Any, ...]:
    values = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(values, str) or not isinstance(values, (tuple, list, Iterable)):
        raise ValueError("must be a sequence")
    values = tuple(values)
    if not repeats and len(values) != len(items):
        raise ValueError(f"must have {len(items)} entries")
    return tuple([items[0 if repeats else i](entry, rank) for i, entry in enumerate(values)])


def _convert_integer(marks: tuple[str, ...], dynamic: bool, value: Any, rank: int) -> Size:
    if isinstance(value, _NUMPY):
        value = value.tolist()
    if not isinstance(value, (int, Expr)):
        raise ValueError("must be made of integers")
    size: Size = value if dynamic and isinstance(value, Expr) else int(operator.index(value))
    if isinstance(size, int) and not -(1 << 63) <= size < 1 << 63:
        raise ValueError("is too large")
    if "axis" in marks:
        rank += "new" in marks
        if not -rank <= size < rank:
            raise ValueError(f"must name an axis of a tensor of rank {rank}")
        return size % rank
    if "unsigned" in marks and bounds(size)[1] < ("positive" in marks):
        raise ValueError("must be positive" if "positive" in marks else "cannot be negative")
    return size
