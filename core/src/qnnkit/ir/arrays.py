"""Measures arrays, and turns what callers pass into a tensor's element type without changing any value's meaning."""

from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.dtypes import Array, DType


def as_array(data: ArrayLike, subject: str) -> Array:
    """`data` as an array of whatever type it has."""
    try:
        return np.asarray(data)
    except (TypeError, ValueError) as error:
        code = ErrorCode.GRAPH_ERROR_INVALID_TENSOR
        raise QnnError(code, f"{subject} is not an array.", str(error), "pass a numpy array.") from None


def largest_magnitude(array: Array) -> float:
    """The largest absolute value, found without a copy: 0 for an empty array, and NaN if it holds one."""
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))


def convert(data: ArrayLike, dtype: DType, subject: str) -> Array:
    """`data` as an array of `dtype`. Floats may round; a value that overflows or loses its fraction is refused."""

    def refuse(cause: str, remedy: str) -> NoReturn:
        raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, f"{subject} cannot be read as {dtype}.", cause, remedy)

    array = as_array(data, subject)
    if array.dtype == dtype.numpy and dtype.bits != 4:
        return array
    if array.dtype.kind not in "biuf":
        refuse(f"it holds {array.dtype} values, not numbers.", "pass a numpy array of numbers.")
    if dtype.is_quantized and array.dtype.kind == "f":
        refuse("it holds floats, and a fixed-point tensor takes its stored integers.", "quantize the values first.")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy, copy=False)
        changed = np.isinf(converted) & np.isfinite(array) if dtype.is_float else converted != array
    if dtype.bits == 4:
        changed |= (array < dtype.limits[0]) | (array > dtype.limits[1])
    if changed.any():
        refuse(f"it is {array.dtype} and holds {array[changed].flat[0]}.", f"pass values that {dtype} can hold.")
    return converted
