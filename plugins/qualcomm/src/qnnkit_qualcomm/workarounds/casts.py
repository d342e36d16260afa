"""Workarounds for Cast."""

from typing import Any

import numpy as np

from qnnkit import Builder, DType, Pass, Quantization, Tensor, ops
from qnnkit_qualcomm.ranges import value_range
from qnnkit_qualcomm.workarounds.helpers import encoding, origin
from qnnkit_qualcomm.workarounds.table import Stage, workaround

_MISSING = (DType.INT8, DType.INT16, DType.UINT16)


def _wrapped(g: Builder, x: Tensor, dtype: DType) -> Any:
    """In int32, what a cast to a narrower integer type leaves of x."""
    if x.dtype is DType.BOOL:  # The library would join a Cast with the next, and lose the sign.
        return g.ElementWiseSelect(x, g.constant(np.int32(1)), g.constant(np.int32(0)))
    y, (lowest, highest), (low, high) = g.Cast(x, dtype=DType.INT32), dtype.limits, value_range(x)
    if x.dtype.is_float or lowest <= low <= high <= highest:
        return y
    y = g.ElementWiseMod(g.ElementWiseSubtract(y, lowest) if lowest else y, highest - lowest + 1)
    return g.ElementWiseAdd(y, lowest) if lowest else y


def _may_not_fit_a_byte(node: ops.Cast) -> bool:
    low, high = value_range(node.x)
    return node.dtype is DType.UINT8 and node.x.dtype.is_integer and not 0 <= low <= high <= 255


@workaround(ops.Cast, _may_not_fit_a_byte, stage=Stage.SOURCE)
def lowest_byte(g: Builder, node: ops.Cast) -> Any:
    """A Cast to uint8 saturates, where it should wrap around.

    The remainder by 256 is cast.
    """
    return g.like(node, _wrapped(g, node.x, DType.UINT8))


@workaround(
    ops.Cast,
    lambda node: node.x.dtype in _MISSING and isinstance(node.x.producer, ops.Cast),
    priority=Pass.GRAPH_CLEANUP,
)
def without_narrow_integers(g: Builder, node: Any) -> Any:
    """There are no casts to or from int8 and uint16, and none to int16.

    Such tensors stay in int32, wrapped around.
    """
    source = node.x.producer.x
    if source.dtype.numpy == node.x.dtype.numpy:
        return g.like(node, source)
    return g.like(node, _wrapped(g, source, node.x.dtype))


@workaround(ops.Cast, lambda node: node.dtype is DType.BOOL and (node.x.dtype.is_float or node.x.dtype is DType.INT32))
def true_unless_zero(g: Builder, node: ops.Cast) -> Any:
    """A Cast to bool is false for some numbers other than zero.

    A comparison with zero.
    """
    return g.ElementWiseNotEqual(node.x, 0)


@workaround(
    ops.Cast,
    lambda node: (
        node.x.dtype in (DType.UINT8, DType.INT16)
        and node.dtype not in (DType.INT32, node.x.dtype)
        and not node.quantization
    ),
)
def casts_through_int32(g: Builder, node: ops.Cast) -> Any:
    """A Cast from uint8 to a float reads each byte as a boolean, and one from int16 is refused.

    A Cast to int32 first.
    """
    return g.like(node, g.Cast(node.x, dtype=DType.INT32))


def _is_8_bits(tensor: Tensor) -> bool:
    return tensor.dtype.bits == 8 and bool(tensor.quantization and tensor.quantization.axis is None)


def _counts_in_ones(tensor: Tensor) -> bool:
    return tensor.dtype is DType.SFIXED8 and tensor.quantization == Quantization(1.0)


@workaround(
    ops.Cast,
    lambda node: (
        _is_8_bits(node.out)
        and (node.x.dtype.is_integer or _counts_in_ones(node.x))
        and not (_counts_in_ones(node.out) and node.x.dtype is DType.INT32)
    ),
)
def integers_as_stored(g: Builder, node: ops.Cast) -> Any:
    """A Cast to fixed point keeps the real value, where it should keep the stored integer.

    The real values that the integers stand for are quantized.
    """
    assert node.quantization
    steps = g.ElementWiseAdd(g.Cast(node.x, dtype=DType.FLOAT32), float(node.quantization.offset[0]))
    return g.Quantize(g.ElementWiseMultiply(steps, node.quantization.scale[0]), **encoding(node.out))


@workaround(
    ops.Cast,
    lambda node: (
        _is_8_bits(node.x) and not node.out.quantization and not (_counts_in_ones(node.x) and node.dtype is DType.INT32)
    ),
)
def stored_as_integers(g: Builder, node: ops.Cast) -> Any:
    """A Cast from fixed point gives the real value, where it should give the stored integer.

    The dequantized values are divided by the scale.
    """
    assert node.x.quantization
    steps = g.ElementWiseDivide(g.Dequantize(node.x), node.x.quantization.scale[0])
    stored = g.ElementWiseRound(g.ElementWiseSubtract(steps, float(node.x.quantization.offset[0])))
    return g.Cast(stored, dtype=node.dtype)


def _is_whole(x: Tensor) -> bool:
    if isinstance(node := origin(x), ops.ElementWiseSelect):
        return all(map(_is_whole, node.operands[1:]))
    return isinstance(node, ops.ElementWiseFloor | ops.ElementWiseCeil | ops.ElementWiseRound)


@workaround(ops.Cast, lambda node: node.x.dtype.is_float and node.dtype.is_integer and (not _is_whole(node.x)))
def cast_towards_zero(g: Builder, node: ops.Cast) -> Any:
    """A Cast from a float to an integer rounds, where it should truncate.

    Ceil or Floor first, by the sign.
    """
    x = node.x
    return g.like(node, g.ElementWiseSelect(g.ElementWiseLess(x, 0), g.ElementWiseCeil(x), g.ElementWiseFloor(x)))
