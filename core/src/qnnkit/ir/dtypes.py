"""QNN's element types and their numpy counterparts."""

from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed

Array = NDArray[Any]
FLOAT16_MAX = 65504.0


class DType(Enum):
    """An element type. The value is QNN's `Qnn_DataType_t`: a family, then the width in decimal digits."""

    INT8 = 0x0008
    INT16 = 0x0016
    INT32 = 0x0032
    INT64 = 0x0064
    UINT8 = 0x0108
    UINT16 = 0x0116
    UINT32 = 0x0132
    UINT64 = 0x0164
    FLOAT16 = 0x0216
    FLOAT32 = 0x0232
    FLOAT64 = 0x0264
    SFIXED4 = 0x0304
    SFIXED8 = 0x0308
    SFIXED16 = 0x0316
    SFIXED32 = 0x0332
    UFIXED4 = 0x0404
    UFIXED8 = 0x0408
    UFIXED16 = 0x0416
    UFIXED32 = 0x0432
    BOOL = 0x0508

    def __init__(self, code: int) -> None:
        family = code >> 8
        self.bits = int(f"{code & 0xFF:x}")
        """The width of an element."""
        self.is_integer = family in (0, 1)
        """Whether it is a plain integer: not fixed-point, and not bool."""
        self.is_float = family == 2
        """Whether it is floating-point."""
        self.is_quantized = family in (3, 4)
        """Whether it is fixed-point."""
        self.numpy: np.dtype[Any] = np.dtype(f"{'iufiub'[family]}{max(self.bits // 8, 1)}")
        """The numpy type that stores it. A 4-bit element takes a whole byte."""

    @classmethod
    def of(cls, dtype: "DType | DTypeLike") -> "DType":
        """The element type for a `DType`, its name, or anything that numpy reads as a type."""
        if isinstance(dtype, DType):
            return dtype
        if isinstance(dtype, str) and dtype.upper() in cls.__members__:
            return cls[dtype.upper()]
        try:
            return _FROM_NUMPY[np.dtype(dtype).newbyteorder("=")]
        except (KeyError, TypeError):
            raise QnnError(
                ErrorCode.TENSOR_ERROR_UNSUPPORTED_TENSOR_PARAM,
                f"{dtype!r} is not a QNN element type.",
                remedy=f"use one of {listed(cls, limit=len(cls))}.",
            ) from None

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and highest stored value of an integer or fixed-point type."""
        lowest = -(1 << self.bits - 1) if self.numpy.kind == "i" else 0
        return lowest, lowest + (1 << self.bits) - 1

    def __eq__(self, other: object) -> bool:
        """A type also equals its numpy spelling, so that `tensor.dtype == np.float32` holds."""
        if type(other) is not DType and isinstance(other, type | np.dtype):
            return not self.is_quantized and self.numpy == other
        return self is other

    def __hash__(self) -> int:
        return int(self._value_)

    def __str__(self) -> str:
        return self.name.lower()

    def __repr__(self) -> str:
        return f"DType.{self.name}"


_FROM_NUMPY = {dtype.numpy: dtype for dtype in DType if not dtype.is_quantized}

FLOATS = frozenset(dtype for dtype in DType if dtype.is_float)
INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
QUANTIZED = frozenset(dtype for dtype in DType if dtype.is_quantized)
BOOLEANS = frozenset({DType.BOOL})
REALS = FLOATS | QUANTIZED
NUMBERS = REALS | INTEGERS
