"""Quantized tensors. ONNX keeps the encoding beside an integer tensor, and QNN in the type of a fixed-point one."""

import math
from functools import reduce
from typing import Any

import numpy as np

from qnnkit import Array, BlockQuantization, DType, Quantization, Tensor, ops, sizes
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.converters.convolutions import conv
from qnnkit_onnx.importer.converters.matrices import matmul, swapped
from qnnkit_onnx.importer.emitter import Emitter, axis_of
from qnnkit_onnx.importer.registry import converts, forwards_to
from qnnkit_onnx.reader.tensors import element_type

_LARGEST_STEP = 255  # Of an 8-bit integer less its zero point.
_EXACT_WEIGHT = 2**24 // _LARGEST_STEP  # Float32 sums products exactly while their weights' magnitudes total this.
_EXACT_TERMS = _EXACT_WEIGHT // _LARGEST_STEP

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
        steps = g.elementwise("ElementWiseRound", g.div(g.cast(x, DType.FLOAT32), scale))
        low, high = dtype.limits
        return g.cast(
            g.elementwise("ReluMinMax", g.add(steps, zero) if zero else steps, min_value=low, max_value=high), dtype
        )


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
    if block_size and (weights := _in_blocks(g, x, scale, zero, axis_of(axis, x.rank), block_size)):
        return g.Dequantize(weights, dtype=dtype)  # type: ignore[no-any-return]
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


def _in_blocks(g: Emitter, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block_size: int) -> Tensor | None:
    """A constant with its block encoding, if all of that is constant too."""
    scales, factors = scale.data, None
    if isinstance(scale.producer, ops.Dequantize) and scale.producer.x.data is not None:
        scales, factors = _quantized_scales(scale.producer.x, axis)
    zeros = zero.data if zero else np.zeros(1, np.int32)
    if x.data is None or scales is None or zeros is None or zeros.dtype.kind == "f":
        return None
    if scale.rank != x.rank or not np.isfinite(scales).all():
        return None
    encoding = BlockQuantization(scales, -zeros.astype(np.int32), axis=axis, block_size=block_size, factors=factors)
    fixed: Tensor = _encoded(g, x, encoding)
    return fixed


def _quantized_scales(stored: Tensor, axis: int) -> tuple[Array, Array | None]:
    """Scales that are dequantized themselves. LPBQ's are a scale for each channel, and small factors of it."""
    assert stored.quantization and stored.data is not None
    scale, offset = stored.quantization.broadcast(stored.data.shape)
    factors = stored.data + offset
    if scale.ndim > axis and scale.shape[axis] == 1 and np.isin(factors, range(1, 17)).all():
        return scale, factors
    return factors * scale, None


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
        low = g.elementwise("ElementWiseMinimum", g.reduce("ReduceMin", flat, [0]), 0.0)
        span = g.sub(g.elementwise("Relu", g.reduce("ReduceMax", flat, [0])), low)
        scale = g.reshape(g.where(g.elementwise("ElementWiseEqual", span, 0.0), 1.0, g.div(span, 255.0)), ())
        zero = g.reshape(quantize(g, g.elementwise("ElementWiseNeg", low), scale), ())
        return quantize(g, x, scale, zero), scale, zero


def _centred(g: Emitter, x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """The integers less their zero point, in float32."""
    steps = g.cast(x, DType.FLOAT32)
    return g.sub(steps, _spread(g, zero, x, axis, 0)) if zero else steps


def _exact_runs(weights: Tensor, zero: Tensor | None, axis: int, taps: int = 1) -> list[tuple[int, int]]:
    """The first index and length of each run of a summed axis that float32 adds up exactly, whatever the data.

    Each index stands for `taps` terms, which lie along the axes after it.
    """
    depth = int(weights.shape[axis])
    length = max(_EXACT_TERMS // taps, 1)
    offsets = zero.data if zero else np.zeros(1, np.int16)
    if depth > length and weights.size and weights.data is not None and offsets is not None:
        # Real weights are mostly small, so that far longer runs are safe.
        is_filter = axis == 1
        offsets = offsets.reshape(-1, *[1] * (weights.rank - 1)) if is_filter else offsets
        magnitudes = np.abs(weights.data.astype(np.int16) - offsets)
        if is_filter:
            magnitudes = magnitudes.reshape(len(magnitudes), depth, taps).sum(-1)
        longer = depth
        while longer > length:
            parts = np.split(magnitudes, range(longer, depth, longer), axis)
            heaviest = max(int(part.sum(axis).max()) for part in parts)
            if heaviest <= _EXACT_WEIGHT:
                length = longer
            else:
                longer = math.ceil(depth / math.ceil(len(parts) * heaviest / _EXACT_WEIGHT))
                longer = min(longer, parts[0].shape[axis] - 1)
    return [(first, min(length, depth - first)) for first in range(0, max(depth, 1), length)]


@converts("MatMulInteger")
def matmul_integer(
    g: Emitter, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    """Runs of the sum are computed in float32, where the fast kernels are, and added as integers."""
    require(a.rank and b.rank, "it cannot multiply scalars.")
    axis = -min(b.rank, 2)
    depth = g.same(a.shape[-1], b.shape[axis], broadcasts=False)
    with g.full_precision():
        left = _centred(g, a, a_zero, -2)
        if not isinstance(b.shape[axis], int):
            return _product_of_dynamic_depth(g, left, _centred(g, b, b_zero, -1), depth)
        products = [
            matmul(g, g.narrow(left, a.rank - 1, *run), _centred(g, g.narrow(b, b.rank + axis, *run), b_zero, -1))
            for run in _exact_runs(b, b_zero, axis)
        ]
        return reduce(g.add, [g.cast(product, DType.INT32) for product in products])


def _product_of_dynamic_depth(g: Emitter, a: Tensor, b: Tensor, depth: sizes.Size) -> Tensor:
    """The number of runs is dynamic too, so they become a batch axis."""
    if sizes.bounds(depth)[1] <= _EXACT_TERMS:
        return g.cast(matmul(g, a, b), DType.INT32)
    runs = (depth + _EXACT_TERMS - 1) // _EXACT_TERMS
    length = (depth + runs - 1) // sizes.maximum(runs, 1)

    def in_runs(rows: Tensor) -> Tensor:
        outer = rows.shape[:-1] or (1,)
        padded = g.pad(rows, [*[(0, 0)] * (rows.rank - 1), (0, sizes.maximum(runs * length - depth, 0))])
        last = len(outer) - 1
        return g.transpose(g.reshape(padded, (*outer, runs, length)), (*range(last), last + 1, last, last + 2))

    products = matmul(g, in_runs(a), swapped(g, in_runs(swapped(g, b) if b.rank > 1 else b)))
    sums = g.reduce("ReduceSum", g.cast(products, DType.INT32), [products.rank - 3], keep=False)
    return g.reshape(sums, (*sums.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ())))


@converts("ConvInteger")
@forwards_to(conv)
def conv_integer(
    g: Emitter, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **geometry: Any
) -> Tensor:
    """As MatMulInteger, by runs of each group's channels."""
    require(x.rank == w.rank > 2, f"{w.type} is not a filter for {x.type}.")
    kernel, depth, groups = [int(size) for size in w.shape[2:]], int(w.shape[1]), geometry.get("group", 1)
    g.same(x.shape[1], depth * groups, broadcasts=False)
    taps, sums = max(math.prod(kernel), 1), []
    with g.full_precision():
        image = _centred(g, x, x_zero, 1)
        for first, count in _exact_runs(w, w_zero, 1, taps):
            if groups == 1 or count == depth:
                part = g.narrow(image, 1, first, count * groups)
            else:
                part = g.take(image, [n * depth + first + i for n in range(groups) for i in range(count)], 1)
            filters = [_centred(g, g.narrow(w, 1, first, count), w_zero, 0)]
            if count == 1 and taps > _EXACT_TERMS:  # Even one channel has too many terms: take some taps at a time.
                turns = np.arange(taps).reshape(kernel) // _EXACT_TERMS
                filters = [g.mul(filters[0], (turns == turn).astype(np.float32)) for turn in np.unique(turns)]
            sums += [g.cast(conv(g, part, weights, **geometry), DType.INT32) for weights in filters]
        return reduce(g.add, sums)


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
