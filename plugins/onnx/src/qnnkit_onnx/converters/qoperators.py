"""ONNX Runtime's QOperator format. Each op dequantizes its operands, applies a float op, and quantizes the result.

An operand is three inputs: its integers, scale and zero point.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from qnnkit import Tensor
from qnnkit_onnx.converters.arithmetic import where
from qnnkit_onnx.converters.functions import leaky_relu, sigmoid
from qnnkit_onnx.converters.matrices import gemm
from qnnkit_onnx.converters.normalization import softmax
from qnnkit_onnx.converters.pools import average_pool, global_average_pool
from qnnkit_onnx.converters.quantization import dequantize, quantize
from qnnkit_onnx.converters.shapes import concat
from qnnkit_onnx.emitter import Emitter
from qnnkit_onnx.errors import require
from qnnkit_onnx.registry import converts, forwards_to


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
converts("com.microsoft::QLinearAveragePool")(forwards_to(average_pool)(partial(_in_floats, average_pool)))


@converts("com.microsoft::QLinearGlobalAveragePool")
def qlinear_global_average_pool(g: Emitter, *inputs: Tensor, channels_last: Literal[0] = 0) -> Tensor:
    return _in_floats(global_average_pool, g, *inputs)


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
