"""Changes of element type."""

import numpy as np

from qnnkit import Array, DType, Quantization, ops, reference
from qnnkit.extend import Entries


def saturated(x: Array, dtype: DType) -> Array:
    """Floats as integers: truncated towards zero and clamped, with 0 for NaN."""
    lowest, highest = dtype.limits
    too_high = x >= float(highest + 1)  # Unlike `highest`, this power of two is exact in a float.
    inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, lowest)).astype(dtype.numpy)
    return np.where(too_high, dtype.numpy.type(highest), inside)


@reference(ops.Cast)
def cast(x: Array, dtype: DType) -> Array:
    if dtype.is_float or dtype is DType.BOOL:
        return x
    if x.dtype.kind == "f":
        return saturated(x, dtype)
    lowest = dtype.limits[0]
    return (x.astype(np.int64) - lowest) % 16 + lowest if dtype.bits == 4 else x


@reference(ops.Quantize)
def quantize(x: Array | Entries, dtype: DType, quantization: Quantization) -> Array | Entries:
    if isinstance(x, Entries):
        return Entries(x.indices, quantize(x.values, dtype, quantization))
    return quantization.quantize(x, dtype)


@reference(ops.Dequantize)
def dequantize(x: Array | Entries, *, node: ops.Dequantize) -> Array | Entries:
    if isinstance(x, Entries):
        return Entries(x.indices, dequantize(x.values, node=node))
    assert node.x.quantization
    return node.x.quantization.dequantize(x)
