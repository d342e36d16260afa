"""Quantized tensors. ONNX keeps the encoding beside an integer tensor, and QNN in the type of a fixed-point one."""

from typing import Any

import numpy as np

from qnnkit import DType, Quantization, Tensor
from qnnkit_onnx.converters.convolutions import conv
from qnnkit_onnx.converters.matrices import matmul
from qnnkit_onnx.emitter import Emitter, axis_of
from qnnkit_onnx.errors import require
from qnnkit_onnx.registry import converts, forwards_to
from qnnkit_onnx.tensors import element_type

_FIXED_POINT = {
    DType.INT8: DType.SFIXED8,
    DType.INT16: DType.SFIXED16,
    DType.INT32: DType.SFIXED32,
    DType.UINT8: DType.UFIXED8,
    DType.UINT16: DType.UFIXED16,
    DType.SFIXED4: DType.SFIXED4,
    DType.UFIXED4: DType.UFIXED4,
}


@converts("QuantizeLinear", "com.microsoft::QuantizeLinear")
def quantize(
    g: Emitter,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero else element_type(output_dtype) if output_dtype else DType.UINT8
    require(dtype in _FIXED_POINT, f"it cannot quantize to {dtype}.")
    base, perm = g.stored(x if x.dtype.is_float else g.cast(x, DType.FLOAT32))
    if not block_size and (encoding := _encoding(scale, zero, axis, perm)):
        return g.cast(g.transpose(g.Quantize(base, dtype=_FIXED_POINT[dtype], quantization=encoding), perm), dtype)
    with g.full_precision():
        scale, zero = _spread(g, scale, x, axis, block_size), zero and _spread(g, zero, x, axis, block_size)
        steps = g.each("ElementWiseRound", g.div(g.cast(x, DType.FLOAT32), scale))
        low, high = dtype.limits
        return g.cast(g.each("ReluMinMax", g.add(steps, zero) if zero else steps, min_value=low, max_value=high), dtype)


@converts("DequantizeLinear", "com.microsoft::DequantizeLinear")
def dequantize(
    g: Emitter,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    require(x.dtype in _FIXED_POINT, f"it cannot dequantize {x.dtype}.")
    base, perm = g.stored(x)
    if not block_size and (encoding := _encoding(scale, zero, axis, perm)):
        return g.transpose(g.Dequantize(_encoded(g, base, encoding), dtype=dtype), perm)
    with g.full_precision():
        scale, zero = _spread(g, scale, x, axis, block_size), zero and _spread(g, zero, x, axis, block_size)
        steps = g.cast(x, DType.FLOAT32)
        return g.cast(g.mul(g.sub(steps, zero) if zero else steps, scale), dtype)


def _encoding(scale: Tensor, zero: Tensor | None, axis: int, perm: tuple[int, ...]) -> Quantization | None:
    """QNN's form of an encoding, if it has one: that needs constant, positive scales."""
    offsets = zero.data if zero else np.zeros(1)
    if (
        scale.data is None
        or offsets is None
        or scale.rank > 1
        or not np.all(np.isfinite(scale.data) & (scale.data > 0))
    ):
        return None
    return Quantization(
        scale.data, -offsets.astype(np.int64), None if scale.size == 1 else perm[axis_of(axis, len(perm))]
    )


def _encoded(g: Emitter, x: Tensor, encoding: Quantization) -> Any:
    """Integers as a fixed-point tensor: the one that they came from, if it has this encoding."""
    fixed = x.type.with_dtype(_FIXED_POINT[x.dtype], encoding)
    require(not fixed.fault(), f"its encoding does not fit: {fixed.fault()}")
    if x.data is not None:
        return Tensor(g.program, g.program.unique_name(x.name), fixed, x.data)
    if x.producer and x.producer.op_type == "Cast" and x.producer.operands[0].type == fixed:
        return x.producer.operands[0]
    return g.Cast(x, dtype=fixed.dtype, quantization=encoding)


def _spread(g: Emitter, values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Scales or zero points in float32, shaped to broadcast against x."""
    values = g.cast(values, DType.FLOAT32)
    if values.size == 1:
        return g.reshape(values, ())
    axis = axis_of(axis, x.rank)
    if block_size:
        return g.take(values, g.div(g.arange(x.shape[axis]), block_size), axis)
    return values if values.rank > 1 else g.along(values, axis, x.rank)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(g: Emitter, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    with g.full_precision():
        flat = g.reshape(g.stored(x)[0], (x.size,))
        low = g.each("ElementWiseMinimum", g.reduce("ReduceMin", flat, [0]), 0.0)
        span = g.sub(g.each("Relu", g.reduce("ReduceMax", flat, [0])), low)
        scale = g.reshape(g.where(g.each("ElementWiseEqual", span, 0.0), 1.0, g.div(span, 255.0)), ())
        zero = g.reshape(quantize(g, g.each("ElementWiseNeg", low), scale), ())
        return quantize(g, x, scale, zero), scale, zero


def _centred(g: Emitter, x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """The integers less their zero point, in float32, whose sums are exact up to 2 ** 24."""
    steps = g.cast(x, DType.FLOAT32)
    return g.sub(steps, _spread(g, zero, x, axis, 0)) if zero else steps


@converts("MatMulInteger")
def matmul_integer(
    g: Emitter, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    with g.full_precision():
        return g.cast(matmul(g, _centred(g, a, a_zero, -2), _centred(g, b, b_zero, -1)), DType.INT32)


@converts("ConvInteger")
@forwards_to(conv)
def conv_integer(
    g: Emitter, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **geometry: Any
) -> Tensor:
    with g.full_precision():
        sums = conv(g, _centred(g, x, x_zero, 1), _centred(g, w, w_zero, 0), **geometry)
        return g.cast(g.each("ElementWiseRound", sums), DType.INT32)


@converts("QLinearMatMul")
def qlinear_matmul(g: Emitter, *inputs: Tensor) -> Tensor:
    with g.full_precision():
        a = dequantize(g, inputs[0], g.cast(inputs[1], DType.FLOAT32), inputs[2], axis=-2)
        b = dequantize(g, inputs[3], g.cast(inputs[4], DType.FLOAT32), inputs[5], axis=-1)
        return quantize(g, matmul(g, a, b), *inputs[6:], axis=-2)


@converts("QLinearConv")
@forwards_to(conv)
def qlinear_conv(g: Emitter, *inputs: Tensor, **geometry: Any) -> Tensor:
    with g.full_precision():
        bias = dequantize(g, inputs[8], g.mul(inputs[1], inputs[4]), axis=0) if any(inputs[8:]) else None
        y = conv(g, dequantize(g, *inputs[:3]), dequantize(g, *inputs[3:6], axis=0), bias, **geometry)
        return quantize(g, y, *inputs[6:8])
