"""Activations and other functions of one element, in forms whose inner tensors keep the answer in float16."""

import math
from typing import Literal

from qnnkit import Tensor
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.placeholders import Erf
from qnnkit_onnx.importer.registry import converts


@converts("Relu")
def relu(g: Emitter, x: Tensor) -> Tensor:
    return g.elementwise("Relu", x)


@converts("Sigmoid")
def sigmoid(g: Emitter, x: Tensor) -> Tensor:
    return g.elementwise("Sigmoid", x)


@converts("Tanh")
def tanh(g: Emitter, x: Tensor) -> Tensor:
    return g.elementwise("Tanh", x)


@converts("HardSwish")
def hard_swish(g: Emitter, x: Tensor) -> Tensor:
    return g.elementwise("HardSwish", x)


@converts("HardSigmoid")
def hard_sigmoid(g: Emitter, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return g.elementwise("ElementWiseNeuron", x, operation="HARD_SIGMOID", alpha=alpha, beta=beta)


@converts("Elu")
def elu(g: Emitter, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return g.elementwise("Elu", x, alpha=alpha)


@converts("Selu")
def selu(g: Emitter, x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return g.scale(elu(g, x, alpha=alpha), gamma)


@converts("Celu")
def celu(g: Emitter, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    below = g.scale(expm1(g, g.scale(g.elementwise("ElementWiseMinimum", x, 0.0), 1 / alpha)), alpha)
    return g.add(relu(g, x), below)


@converts("LeakyRelu")
def leaky_relu(g: Emitter, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return g.elementwise("Prelu", x, g.full((1,) if x.rank else (), alpha, x.dtype))


@converts("PRelu")
def prelu(g: Emitter, x: Tensor, slope: Tensor) -> Tensor:
    return g.elementwise("Prelu", x, slope)


@converts("ThresholdedRelu")
def thresholded_relu(g: Emitter, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return g.where(g.elementwise("ElementWiseGreater", x, alpha), x, 0.0)


@converts("Gelu")
def gelu(g: Emitter, x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    if approximate == "none":
        return g.elementwise("Gelu", x)
    # (1 + tanh(u)) / 2 is sigmoid(2u). If the square overflows, the sigmoid is still right.
    slope = 2 * math.sqrt(2 / math.pi)
    return g.mul(x, sigmoid(g, g.mul(x, g.add(g.mul(g.mul(x, x), slope * 0.044715), slope))))


@converts("Swish")
def swish(g: Emitter, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return g.mul(x, sigmoid(g, g.scale(x, alpha)))


@converts("Softplus")
def softplus(g: Emitter, x: Tensor) -> Tensor:
    """The HTP lacks QNN's own op."""
    small = g.elementwise("ElementWiseExp", g.elementwise("ElementWiseNeg", _abs(g, x)))
    return g.add(relu(g, x), _log1p_of_small(g, small))


@converts("Softsign")
def softsign(g: Emitter, x: Tensor) -> Tensor:
    return g.div(x, g.add(_abs(g, x), 1.0))


@converts("Erf")
def erf(g: Emitter, x: Tensor) -> Tensor:
    return g.elementwise(Erf, x)


@converts("Expm1")
def expm1(g: Emitter, x: Tensor) -> Tensor:
    return g.mul(tanh(g, g.mul(x, 0.5)), g.add(g.elementwise("ElementWiseExp", x), 1.0))


@converts("Log1p")
def log1p(g: Emitter, x: Tensor) -> Tensor:
    is_small = g.elementwise("ElementWiseLess", _abs(g, x), 0.5)
    return g.where(is_small, _log1p_of_small(g, x), _log(g, g.add(x, 1.0)))


@converts("Tan")
def tan(g: Emitter, x: Tensor) -> Tensor:
    return g.div(g.elementwise("ElementWiseSin", x), g.elementwise("ElementWiseCos", x))


@converts("Asin")
def asin(g: Emitter, x: Tensor) -> Tensor:
    """The HTP lacks QNN's own op in float16."""
    return g.elementwise("ElementWiseAtan", g.div(x, _sqrt(g, g.mul(g.sub(1.0, x), g.add(x, 1.0)))))


@converts("Acos")
def acos(g: Emitter, x: Tensor) -> Tensor:
    return g.mul(g.elementwise("ElementWiseAtan", _sqrt(g, g.div(g.sub(1.0, x), g.add(x, 1.0)))), 2.0)


@converts("Cosh")
def cosh(g: Emitter, x: Tensor) -> Tensor:
    root = g.elementwise("ElementWiseExp", g.mul(_abs(g, x), 0.5))  # exp(x) overflows before its half does.
    half = g.mul(g.mul(root, 0.5), root)
    return g.add(half, g.div(0.25, half))


@converts("Sinh")
def sinh(g: Emitter, x: Tensor) -> Tensor:
    return g.mul(tanh(g, x), cosh(g, x))


@converts("Asinh")
def asinh(g: Emitter, x: Tensor) -> Tensor:
    """With m = max(|x|, 1) and t = min(|x|, 1 / |x|), nothing is squared that could overflow."""
    size = _abs(g, x)
    t = g.elementwise("ElementWiseMinimum", size, g.div(1.0, size))
    square = g.mul(t, t)
    excess = g.div(square, g.add(_sqrt(g, g.add(square, 1.0)), 1.0))
    rest = _log1p_of_small(g, g.add(g.elementwise("ElementWiseMinimum", size, 1.0), excess))
    return g.mul(
        g.elementwise("ElementWiseSign", x), g.add(_log(g, g.elementwise("ElementWiseMaximum", size, 1.0)), rest)
    )


@converts("Acosh")
def acosh(g: Emitter, x: Tensor) -> Tensor:
    near = g.elementwise("ElementWiseMinimum", x, 4096.0)  # Beyond it the ratio below is 1.
    ratio = g.mul(g.div(g.sub(near, 1.0), near), g.div(g.add(near, 1.0), near))
    return g.add(_log(g, x), _log1p_of_small(g, _sqrt(g, ratio)))


@converts("Atanh")
def atanh(g: Emitter, x: Tensor) -> Tensor:
    return g.mul(g.sub(log1p(g, x), log1p(g, g.elementwise("ElementWiseNeg", x))), 0.5)


def _log1p_of_small(g: Emitter, x: Tensor) -> Tensor:
    """log(1 + x), plus what rounding the sum has lost."""
    rounded = g.add(x, 1.0)
    return g.add(_log(g, rounded), g.div(g.sub(x, g.sub(rounded, 1.0)), rounded))


def _abs(g: Emitter, x: Tensor) -> Tensor:
    return g.elementwise("ElementWiseAbs", x)


def _log(g: Emitter, x: Tensor) -> Tensor:
    return g.elementwise("ElementWiseLog", x)


def _sqrt(g: Emitter, x: Tensor) -> Tensor:
    return g.elementwise("ElementWiseSquareRoot", x)
