"""ONNX Runtime's QOperator format. Each op dequantizes its operands, applies a float op, and quantizes the result.

An operand is three inputs: its integers, scale and zero point.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from qnnkit import Tensor
from qnnkit_onnx.base.errors import require
from qnnkit_onnx.importer.converters.arithmetic import where
from qnnkit_onnx.importer.converters.functions import leaky_relu, sigmoid
from qnnkit_onnx.importer.converters.matrices import gemm
from qnnkit_onnx.importer.converters.normalization import softmax
from qnnkit_onnx.importer.converters.pools import average_pool, global_average_pool
from qnnkit_onnx.importer.converters.quantization import dequantize, quantize
from qnnkit_onnx.importer.converters.shapes import concat
from qnnkit_onnx.importer.converters.windows import AutoPad
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.registry import converts, forwards_to


def _in_floats(function: Callable[..., Tensor], g: Emitter, *inputs: Any, **attributes: Any) -> Tensor:
    """The operands come first, and then the result's scale and zero point."""
    end = (len(inputs) - 1) // 3 * 3
    require(end, "it has too few inputs.")
    operands = [dequantize(g, *inputs[first : first + 3]) for first in range(0, end, 3)]
    scale, zero = inputs[end], next(iter(inputs[end + 1 :]), None)
    return quantize(g, function(g, *operands, **attributes), scale, zero or g.full((), 0, inputs[0].dtype))


converts("com.microsoft::QLinearAdd")(partial(_in_floats, Emitter.add))
converts("com.microsoft::QLinearMul")(partial(_in_floats, Emitter.mul))
converts("com.microsoft::QLinearSigmoid")(partial(_in_floats, sigmoid))
converts("com.microsoft::QLinearLeakyRelu")(forwards_to(leaky_relu)(partial(_in_floats, leaky_relu)))


@converts("com.microsoft::QLinearAveragePool")
def qlinear_average_pool(
    g: Emitter,
    *inputs: Tensor,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    window = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    pool = partial(average_pool, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    return _in_floats(partial(_channels_last, pool) if channels_last else pool, g, *inputs, **window)


@converts("com.microsoft::QLinearGlobalAveragePool")
def qlinear_global_average_pool(g: Emitter, *inputs: Tensor, channels_last: int = 0) -> Tensor:
    pool = partial(_channels_last, global_average_pool) if channels_last else global_average_pool
    return _in_floats(pool, g, *inputs)


def _channels_last(pool: Callable[..., Tensor], g: Emitter, x: Tensor, **attributes: Any) -> Tensor:
    pooled = pool(g, g.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1))), **attributes)
    return g.transpose(pooled, (0, *range(2, x.rank), 1))


@converts("com.microsoft::QLinearSoftmax")
def qlinear_softmax(g: Emitter, *inputs: Tensor, axis: int = -1, opset: int = 13) -> Tensor:
    return _in_floats(softmax, g, *inputs, axis=axis, opset=opset)


@converts("com.microsoft::QLinearConcat")
def qlinear_concat(g: Emitter, scale: Tensor, zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    return _in_floats(concat, g, *parts, scale, zero, axis=axis)


@converts("com.microsoft::QLinearWhere")
def qlinear_where(g: Emitter, condition: Tensor, *inputs: Tensor) -> Tensor:
    return _in_floats(lambda g, a, b: where(g, condition, a, b), g, *inputs)


@converts("com.microsoft::QGemm")
def qgemm(g: Emitter, *inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Tensor:
    """The bias is added to the integer sums, and so shares their scale. With no output scale the result is float."""
    sums, scale, zero = [*inputs[6:], None, None, None][:3]
    with g.full_precision():
        a, b = dequantize(g, *inputs[:3]), dequantize(g, *inputs[3:6], axis=0 if transB else 1)
        bias = sums and dequantize(g, sums, g.mul(inputs[1], inputs[4]), axis=-1)
        y = gemm(g, a, b, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
        return quantize(g, y, scale, zero) if scale else y
